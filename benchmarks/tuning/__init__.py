"""The plans that tune.py tries."""
