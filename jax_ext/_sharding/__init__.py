"""Meshes, and how XLA is told to cut a call over them. It knows nothing of our ops."""
