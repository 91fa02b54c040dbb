"""A moving average with a gate at each step."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._sequence.signature import SequenceOptions, sequence_op


def _step(h: Array, x: Array, f: Array) -> tuple[Array, Array]:
    h = f * x + (1 - f) * h
    return h, h


_CELL = Recurrence(_step, data=("x", "f"))


@sequence_op
def forget_mult(
    x: ArrayLike, f: ArrayLike, **options: Unpack[SequenceOptions[Array]]
) -> Array | tuple[Array, Array]:
    """Runs `h' = f·x + (1 - f)·h` along time, for each channel on its own.

    The keywords are the sequence options of `jax_ext.indrnn`.

    Args:
        x: The new values, `[..., T, D]`.
        f: The gates, with the shape of `x`. A gate of 1 takes the new value and forgets the state.

    Returns:
        Each step's state, with the shape of `x` and the promoted dtype of `x` and `f`. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> forget_mult(jnp.ones((3, 1)), jnp.full((3, 1), 0.5))[:, 0].tolist()
        [0.5, 0.75, 0.875]
    """
    x, f = checks.real_array("x", x), checks.real_array("f", f)
    sequences = _CELL.sequences("x", x.shape, options)
    checks.shape("f", f, x.shape, "the shape of x")
    return _CELL.run({"x": x, "f": f}, sequences, options)
