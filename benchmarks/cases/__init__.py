"""The rows, with their inputs and targets."""
