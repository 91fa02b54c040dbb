"""The independently recurrent neural network (Li et al., 2018)."""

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

Activation = Literal["relu", "tanh"]
ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}


@dataclasses.dataclass(frozen=True)
class IndRNNCell(Cell):
    activation: Activation
    fractional_mask: bool

    inputs = ("x",)
    params = ("u", "bias")

    @property
    def name(self) -> str:
        return f"indrnn_{self.activation}"

    @property
    def backward_inputs(self) -> tuple[str, ...]:
        return self.inputs if self.fractional_mask else ()

    def _candidate(self, step: Step, previous: Array) -> Array:
        return ACTIVATIONS[self.activation](step["x"] + step.get("bias", 0) + step["u"] * previous)

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        state = self._candidate(step, previous)
        if "mask" in step:
            state = step["mask"] * state + (1 - step["mask"]) * previous
        return state, state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        d_state = d_state + d_output
        # Under a binary mask the state is the candidate wherever the candidate counts.
        value = self._candidate(step, previous) if self.fractional_mask else state
        d_value = step.get("mask", 1) * d_state
        if self.activation == "relu":
            d_z = jnp.where(value > 0, d_value, 0)
        else:
            d_z = (1 - value * value) * d_value
        d_previous = step["u"] * d_z
        if "mask" in step:
            d_previous += (1 - step["mask"]) * d_state
        d_mask = (value - previous) * d_state
        return d_previous, {"x": d_z, "u": d_z * previous, "bias": d_z, "mask": d_mask}


class _Options(SequenceOptions, total=False):
    activation: Activation
    zoneout_mask: ArrayLike | None
    grad_clip: float | None


@overload
def indrnn(
    x: ArrayLike,
    u: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    return_carry: Literal[False] = False,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def indrnn(
    x: ArrayLike,
    u: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    return_carry: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Array, Array]: ...
@overload
def indrnn(
    x: ArrayLike,
    u: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    return_carry: bool,
    **options: Unpack[_Options],
) -> Array | tuple[Array, Array]: ...
def indrnn(
    x: ArrayLike,
    u: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = "relu",
    zoneout_mask: ArrayLike | None = None,
    grad_clip: float | None = None,
    initial_carry: ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
) -> Array | tuple[Array, Array]:
    """Runs `h' = m·act(x + u·h + bias) + (1 - m)·h` along time, for each channel on its own.

    Args:
        x: The projected input, `[..., T, D]`: any number of batch axes, time, channels.
        u: The recurrent weights, `[D]`.
        bias: `[D]`, or `None` for no bias.
        activation: `"relu"` or `"tanh"`. ReLU's derivative at 0 is 0.
        zoneout_mask: `m`: bools or floats that broadcast to the shape of `x`. 1 takes the new state
            and 0 keeps the old. A scalar `1 - p` is zoneout at inference. Floats get a gradient.
        grad_clip: A static number above 0. Clamps this call's finished gradient of every
            operand to `[-grad_clip, grad_clip]`. It does not act inside the sweep, and it rules
            out `jax.jvp`.
        initial_carry: The state before the first valid step, broadcast to `[..., D]`. `None` is 0.
        reset_carry: Bools `[...]`. Where true, the row runs as if `initial_carry` were `None`.
        return_carry: Whether to return the state after the last valid step too.
        seq_lengths: Integers `[...]`, clamped to `0..T`. Steps at or past the length are padding,
            which outputs 0, gets gradient 0 and changes nothing else.
        segment_ids: Integers `[..., T]`. A run of equal ids is a segment, and a negative id is
            padding. The first segment starts from `initial_carry`, and the others from 0.
        reverse: Whether to consume the last step first. Outputs stay in the order of `x`.
        time_major: Whether `x` is `[T, ..., D]` and `segment_ids` is `[T, ...]`.
        implementation: `None` runs our kernels on CPU and CUDA, and plain JAX elsewhere.
            `"kernel"` runs our kernels or fails. `"xla"` runs plain JAX, and allows `jax.jvp`.

    Returns:
        Each step's state, with the shape and dtype of `x` (float32 for integers). With
        `return_carry`, `(carry, outputs)`. The carry is `[..., D]` and, like the arithmetic,
        float32, or float64 if any operand is.

    Example:
        >>> indrnn(jnp.ones((3, 1)), jnp.array([0.5]))[:, 0].tolist()
        [1.0, 1.5, 1.75]
    """
    checks.choice("activation", activation, ACTIVATIONS)
    x = checks.real_array("x", x)
    sequences = Sequences.checked(
        "x",
        x.shape,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
    )
    operands = {"x": x}
    for name, value in ({"u": u} if bias is None else {"u": u, "bias": bias}).items():
        operands[name] = checks.real_array(name, value)
        checks.shape(name, operands[name], x.shape[-1:], "one value for each channel of x")
    if zoneout_mask is not None:
        operands["mask"] = checks.zoneout_mask(zoneout_mask, sequences.shape)
    cell = IndRNNCell(activation, "mask" in operands and operands["mask"].dtype != bool)
    return run_recurrence(cell, operands, sequences, return_carry, implementation, grad_clip)
