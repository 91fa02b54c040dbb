"""The pooling of the quasi-recurrent neural network (Bradbury et al., 2017)."""

import dataclasses
from typing import Literal, Unpack, overload

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.driver.cell import Cell, Step
from jax_ext._cells.driver.op import run_recurrence
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._sequence.options import SequenceOptions, Sequences


@dataclasses.dataclass(frozen=True)
class QRNNCell(Cell):
    output_gate: bool

    inputs = ("gates",)
    is_affine = True

    @property
    def name(self) -> str:
        return "qrnn_fo_pool" if self.output_gate else "qrnn_f_pool"

    def blocks(self, operand: str) -> int:
        return 2 + self.output_gate if operand == "gates" else 1

    @property
    def output_is_state(self) -> bool:
        return not self.output_gate

    def _activate(self, step: Step) -> list[Array]:
        z, *gates = jnp.split(step["gates"], self.blocks("gates"), axis=-1)
        return [jnp.tanh(z), *map(jax.nn.sigmoid, gates)]

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        z, f, *o = self._activate(step)
        forget = step.get("mask", 1) * f
        state = forget * z + (1 - forget) * previous
        return state, o[0] * state if o else state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        z, f, *o = self._activate(step)
        forget = step.get("mask", 1) * f
        d_state = d_state + (o[0] * d_output if o else d_output)
        d_z, d_f = forget * (1 - z * z) * d_state, forget * (1 - f) * (z - previous) * d_state
        d_o = [gate * (1 - gate) * state * d_output for gate in o]
        d_gates = jnp.concatenate([d_z, d_f, *d_o], axis=-1)
        return (1 - forget) * d_state, {"gates": d_gates, "mask": f * (z - previous) * d_state}


class _Options(SequenceOptions, total=False):
    output_gate: bool
    zoneout_mask: ArrayLike | None


@overload
def qrnn_pool(
    gates: ArrayLike, *, return_carry: Literal[False] = False, **options: Unpack[_Options]
) -> Array: ...
@overload
def qrnn_pool(
    gates: ArrayLike, *, return_carry: Literal[True], **options: Unpack[_Options]
) -> tuple[Array, Array]: ...
@overload
def qrnn_pool(
    gates: ArrayLike, *, return_carry: bool, **options: Unpack[_Options]
) -> Array | tuple[Array, Array]: ...
def qrnn_pool(
    gates: ArrayLike,
    *,
    output_gate: bool = True,
    zoneout_mask: ArrayLike | None = None,
    initial_carry: ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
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
    cell = QRNNCell(checks.flag("output_gate", output_gate))
    gates = checks.real_array("gates", gates)
    sequences = Sequences.checked(
        "gates",
        gates.shape,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
        blocks=cell.blocks("gates"),
    )
    operands = {"gates": gates}
    if zoneout_mask is not None:
        operands["mask"] = checks.zoneout_mask(zoneout_mask, sequences.shape)
    return run_recurrence(cell, operands, sequences, return_carry, implementation)
