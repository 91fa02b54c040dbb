"""The recurrence of the simple recurrent unit (Lei et al., 2018)."""

import dataclasses
from typing import Literal, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.driver.cell import Cell, Step
from jax_ext._cells.driver.op import run_recurrence
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._core.spec import Arrays
from jax_ext._sequence.options import SequenceOptions, Sequences

Activation = Literal["tanh"] | None
ACTIVATIONS = (None, "tanh")


@dataclasses.dataclass(frozen=True)
class SRUCell(Cell):
    activation: Activation

    inputs = ("gates", "skip")
    params = ("v_f", "v_r", "bias_f", "bias_r")

    @property
    def name(self) -> str:
        return f"sru_{self.activation or 'identity'}"

    def blocks(self, operand: str) -> int:
        return 3 if operand == "gates" else 1

    @property
    def output_is_state(self) -> bool:
        return False

    def prepared(self, operands: Arrays, dtype: np.dtype) -> Arrays:
        params = zip(self.params, [*operands["v"], *operands["bias"]], strict=True)
        return {name: operands[name] for name in self.inputs} | dict(params)

    def _gates(self, step: Step, previous: Array) -> tuple[Array, Array, Array]:
        """z, R, and `1 - F`, which keeps its digits where memory is long."""
        z, f, r = jnp.split(step["gates"], 3, axis=-1)
        reset = jax.nn.sigmoid(r + step["bias_r"] + step["v_r"] * previous)
        return z, reset, jax.nn.sigmoid(-(f + step["bias_f"] + step["v_f"] * previous))

    def _activate(self, state: Array) -> Array:
        return jnp.tanh(state) if self.activation else state

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        z, reset, take = self._gates(step, previous)
        state = take * z + (1 - take) * previous
        return state, reset * self._activate(state) + (1 - reset) * step["skip"]

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        z, reset, take = self._gates(step, previous)
        value = self._activate(state)
        d_state = d_state + (1 - value * value if self.activation else 1) * reset * d_output
        d_f = take * (1 - take) * (previous - z) * d_state
        d_r = reset * (1 - reset) * (value - step["skip"]) * d_output
        return (1 - take) * d_state + step["v_f"] * d_f + step["v_r"] * d_r, {
            "gates": jnp.concatenate([take * d_state, d_f, d_r], axis=-1),
            "skip": (1 - reset) * d_output,
            "v_f": d_f * previous,
            "v_r": d_r * previous,
            "bias_f": d_f,
            "bias_r": d_r,
        }


class _Options(SequenceOptions, total=False):
    activation: Activation


@overload
def sru(
    gates: ArrayLike,
    skip: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    *,
    return_carry: Literal[False] = False,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def sru(
    gates: ArrayLike,
    skip: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    *,
    return_carry: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Array, Array]: ...
@overload
def sru(
    gates: ArrayLike,
    skip: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    *,
    return_carry: bool,
    **options: Unpack[_Options],
) -> Array | tuple[Array, Array]: ...
def sru(
    gates: ArrayLike,
    skip: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    *,
    activation: Activation = None,
    initial_carry: ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
) -> Array | tuple[Array, Array]:
    """Runs `c' = F·c + (1 - F)·z` along time, and outputs `R·act(c') + (1 - R)·skip`.

    The gates see the previous state: `F = σ(f + v[0]·c + bias[0])`, `R = σ(r + v[1]·c + bias[1])`.
    The other keywords are the sequence options of `jax_ext.indrnn`. The carry is `c`.

    Args:
        gates: One projection's output, `[..., T, 3·D]`, with the blocks z, f and r side by side.
        skip: The highway's input, `[..., T, D]`.
        v: The state's weights in the two gates, `[2, D]`.
        bias: The two gates' biases, `[2, D]`.
        activation: `"tanh"`, or `None` for the identity.

    Returns:
        Each step's output, `[..., T, D]`, with the promoted dtype of `gates` and `skip`. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> gates, zeros = jnp.array([[4.0, 0.0, 0.0]] * 2), jnp.zeros((2, 1))
        >>> sru(gates, jnp.ones((2, 1)), v=zeros, bias=zeros)[:, 0].tolist()
        [1.5, 2.0]
    """
    checks.choice("activation", activation, ACTIVATIONS)
    cell = SRUCell(activation)
    given = {"gates": gates, "skip": skip, "v": v, "bias": bias}
    operands = {name: checks.real_array(name, value) for name, value in given.items()}
    sequences = Sequences.checked(
        "gates",
        operands["gates"].shape,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
        blocks=cell.blocks("gates"),
    )
    checks.shape("skip", operands["skip"], sequences.shape, "the shape of one block of gates")
    for name in ("v", "bias"):
        checks.shape(name, operands[name], (2, sequences.shape[-1]), "[2, D]")
    return run_recurrence(cell, operands, sequences, return_carry, implementation)
