"""The recurrence of the minimal gated recurrent unit (Feng et al., 2024)."""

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
class MinGRUCell(Cell):
    positive: bool

    inputs = ("gates",)
    is_affine = True

    @property
    def name(self) -> str:
        return "min_gru_positive" if self.positive else "min_gru"

    def blocks(self, operand: str) -> int:
        return 2 if operand == "gates" else 1

    def _gates(self, step: Step) -> tuple[Array, Array | int, Array]:
        """The new value, its derivative in z, and `σ(g)`."""
        z, g = jnp.split(step["gates"], 2, axis=-1)
        take = jax.nn.sigmoid(g)
        if not self.positive:
            return z, 1, take
        low = jax.nn.sigmoid(z)
        return jnp.where(z >= 0, z + 0.5, low), jnp.where(z >= 0, 1, low * (1 - low)), take

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        value, _, take = self._gates(step)
        state = take * value + (1 - take) * previous
        return state, state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        value, slope, take = self._gates(step)
        d_state = d_state + d_output
        d_z, d_g = take * slope * d_state, take * (1 - take) * (value - previous) * d_state
        return (1 - take) * d_state, {"gates": jnp.concatenate([d_z, d_g], axis=-1)}


class _Options(SequenceOptions, total=False):
    positive: bool


@overload
def min_gru(
    gates: ArrayLike, *, return_carry: Literal[False] = False, **options: Unpack[_Options]
) -> Array: ...
@overload
def min_gru(
    gates: ArrayLike, *, return_carry: Literal[True], **options: Unpack[_Options]
) -> tuple[Array, Array]: ...
@overload
def min_gru(
    gates: ArrayLike, *, return_carry: bool, **options: Unpack[_Options]
) -> Array | tuple[Array, Array]: ...
def min_gru(
    gates: ArrayLike,
    *,
    positive: bool = False,
    initial_carry: ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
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
    cell = MinGRUCell(checks.flag("positive", positive))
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
    return run_recurrence(cell, {"gates": gates}, sequences, return_carry, implementation)
