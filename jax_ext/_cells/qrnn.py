"""The pooling of the quasi-recurrent neural network (Bradbury et al., 2017)."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._sequence.signature import SequenceOptions, sequence_op


def _step(
    c: Array, gates: Array, output_gate: bool, mask: Array | None = None
) -> tuple[Array, Array]:
    z, f, *o = jnp.split(gates, 2 + output_gate, -1)
    take = jax.nn.sigmoid(f) if mask is None else mask * jax.nn.sigmoid(f)
    c = take * jnp.tanh(z) + (1 - take) * c
    return c, jax.nn.sigmoid(o[0]) * c if output_gate else c


@sequence_op
def qrnn_pool(
    gates: ArrayLike,
    *,
    output_gate: bool = True,
    zoneout_mask: ArrayLike | None = None,
    **options: Unpack[SequenceOptions[Array]],
) -> Array | tuple[Array, Array]:
    """Runs `F = m·σ(f)`, `c' = F·tanh(z) + (1 - F)·c` along time, and outputs `σ(o)·c'`.

    The other keywords are the sequence options of `jax_ext.indrnn`. The carry is `c`.

    Args:
        gates: One projection's output, `[..., T, 3·D]`, with the blocks z, f and o side by side.
        output_gate: If False, `gates` is `[..., T, 2·D]` with the blocks z and f, and the output
            is `c'`.
        zoneout_mask: `m`: bools or floats that broadcast to `[..., T, D]`. 1 takes the new state
            and 0 keeps the old. A scalar `1 - p` is zoneout at inference. Floats get a gradient.

    Returns:
        Each step's output, `[..., T, D]`, with the dtype of `gates`. With `return_carry`,
        `(carry, outputs)`.

    Example:
        >>> qrnn_pool(jnp.array([[20.0, 0.0, 0.0]] * 2))[:, 0].tolist()
        [0.25, 0.375]
    """
    output_gate = checks.flag("output_gate", output_gate)
    cell = Recurrence(_step, data=("gates",), blocks=(("gates", 2 + output_gate),))
    operands = {"gates": checks.real_array("gates", gates)}
    sequences = cell.sequences("gates", operands["gates"].shape, options)
    if zoneout_mask is not None:
        operands["mask"] = checks.zoneout_mask(zoneout_mask, sequences.shape)
    return cell.set(output_gate=output_gate).run(operands, sequences, options)
