"""The first-order linear recurrence."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._sequence.signature import SequenceOptions, sequence_op


def _step(h: Array, a: Array, b: Array) -> tuple[Array, Array]:
    h = a * h + b
    return h, h


@sequence_op
def linear_scan(
    a: ArrayLike, b: ArrayLike, **options: Unpack[SequenceOptions[Array]]
) -> Array | tuple[Array, Array]:
    """Runs `h' = a·h + b` along time, for each channel on its own.

    The keywords are the sequence options of `jax_ext.indrnn`. If `a`, `b` or `initial_carry` is
    complex, so are the results, and gradients follow JAX's convention.

    Args:
        a: The gates, which broadcast to the shape of `b`. A scalar or `[D]` is a parameter: it is
            never expanded in memory, and does not affect the output's dtype. At a higher rank it
            is data.
        b: The inputs, `[..., T, D]`.

    Returns:
        Each step's state, with the shape of `b` and the promoted dtype of the data. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> linear_scan(0.5, jnp.ones((3, 1)), initial_carry=-2.0)[:, 0].tolist()
        [0.0, 1.0, 1.5]
    """
    a, b = checks.real_or_complex_array("a", a), checks.real_or_complex_array("b", b)
    cell = Recurrence(_step, data=("b",) if a.ndim < 2 else ("a", "b"))
    sequences = cell.sequences("b", b.shape, options, carry_array=checks.real_or_complex_array)
    checks.broadcasts("a", a, b.shape, "the shape of b")
    return cell.run({"a": a, "b": b}, sequences, options)
