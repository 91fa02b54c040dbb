"""How a row is checked and timed."""
