"""Zoneout masks (Krueger et al., 2016)."""

import jax
from flax import nnx
from jax import Array

from jax_ext import _checks
from jax_ext._checks import Shape


class Zoneout(nnx.Module):
    """Draws masks from its own `dropout` stream. `.train()`, `.eval()` and `nnx.view` switch it."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        self.rate = _checks.probability("zoneout", rate)
        self.deterministic = False
        self.rngs = rngs["dropout"].fork() if self.rate else nnx.data(None)

    def __call__(self, shape: Shape) -> Array | float | None:
        """An unscaled 0/1 mask in training, and its mean in evaluation."""
        if self.rngs is None:
            return None
        if self.deterministic:
            return 1 - self.rate
        return jax.random.bernoulli(self.rngs(), 1 - self.rate, shape)

    def set_view(self, deterministic: bool | None = None) -> None:
        """Called by `nnx.view`.

        Args:
            deterministic: If True, zoneout uses its mean in place of a random mask.
        """
        if deterministic is not None:
            self.deterministic = deterministic
