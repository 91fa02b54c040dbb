"""The Gaussian-mixture potential. Its arrays get one more axis, the last, for the components."""
