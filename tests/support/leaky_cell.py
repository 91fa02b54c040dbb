"""A user's Flax cell. A recorded checkpoint holds its state, so that must not change."""

import jax.numpy as jnp
from flax import nnx


class LeakyCell(nnx.RNNCellBase):
    num_feature_axes = 1

    def __init__(self, in_features, features, rngs):
        self.linear = nnx.Linear(in_features, features, rngs=rngs)
        self.leak = nnx.Param(jnp.linspace(-1, 2, features, dtype="float32"))

    def initialize_carry(self, input_shape, rngs=None):
        return jnp.zeros((*input_shape[:-1], self.linear.out_features))

    def __call__(self, h, x):
        h = jnp.tanh(nnx.sigmoid(self.leak[...]) * h + self.linear(x))
        return h, h
