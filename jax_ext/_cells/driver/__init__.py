"""Everything about a recurrence but its arithmetic, which a `cell.Cell` supplies."""
