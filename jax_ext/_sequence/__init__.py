"""What every op on sequences shares: its options, its step flags and its carries."""
