"""Depthwise convolutions along time. A row convolution is a causal one that runs backwards."""
