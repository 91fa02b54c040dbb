"""The recurrence of the minimal gated recurrent unit (Feng et al., 2024)."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._sequence.signature import SequenceOptions, sequence_op


def _step(h: Array, gates: Array, positive: bool) -> tuple[Array, Array]:
    z, g = jnp.split(gates, 2, -1)
    if positive:
        z = jnp.where(z >= 0, z + 0.5, jax.nn.sigmoid(z))
    take = jax.nn.sigmoid(g)
    h = take * z + (1 - take) * h
    return h, h


_CELL = Recurrence(_step, data=("gates",), blocks=(("gates", 2),))


@sequence_op
def min_gru(
    gates: ArrayLike, *, positive: bool = False, **options: Unpack[SequenceOptions[Array]]
) -> Array | tuple[Array, Array]:
    """Runs `h' = σ(g)·z + (1 - σ(g))·h` along time, for each channel on its own.

    The other keywords are the sequence options of `jax_ext.indrnn`.

    Args:
        gates: One projection's output, `[..., T, 2·D]`, with the blocks z and g side by side.
        positive: Whether z first becomes `z + 0.5` where `z ≥ 0`, and `σ(z)` elsewhere, as in
            implementations that scan logarithms.

    Returns:
        Each step's state, `[..., T, D]`, with the dtype of `gates`. With `return_carry`,
        `(carry, outputs)`.

    Example:
        >>> min_gru(jnp.array([[4.0, 0.0]] * 3))[:, 0].tolist()
        [2.0, 3.0, 3.5]
    """
    cell = _CELL.set(positive=checks.flag("positive", positive))
    gates = checks.real_array("gates", gates)
    return cell.run({"gates": gates}, cell.sequences("gates", gates.shape, options), options)
