"""The built-in recurrences."""
