"""Zoneout masks (Krueger et al., 2016)."""

import functools

import jax
from flax import nnx
from jax import Array

from jax_ext._core import checks
from jax_ext._sharding.operands import sharded_like
from jax_ext.nnx._noise import Noise


class Zoneout(nnx.Module):
    """Has a `dropout` stream to draw masks from. `.train()`, `.eval()` and `nnx.view` switch it."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        self.rate = checks.probability("zoneout", rate)
        self.deterministic = False
        self.rngs = rngs["dropout"].fork() if self.rate else nnx.data(None)

    def __call__(self, x: Array, features: int, noise: Noise) -> Array | float | None:
        """For each step of `x`, an unscaled 0/1 mask in training, and its mean in evaluation."""
        key = noise.key_for("zoneout", self)
        if key is None:
            return 1 - self.rate if self.rate else None
        shape = (*x.shape[:-1], features)
        axes = [axis if size == x.shape[axis] else None for axis, size in enumerate(shape)]
        draw = functools.partial(jax.random.bernoulli, p=1 - self.rate, shape=shape)
        return sharded_like(x, axes, draw, key)

    def set_view(self, deterministic: bool | None = None) -> None:
        """Called by `nnx.view`.

        Args:
          deterministic: If True, zoneout uses its mean in place of a random mask.
        """
        # `nnx.view_info` reads that entry, and only at an indent of two.
        if deterministic is not None:
            self.deterministic = deterministic
