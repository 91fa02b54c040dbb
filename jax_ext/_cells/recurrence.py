"""What the built-in recurrences add to their steps: their checks, and the rules for dtypes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import complex_if_any, data_dtype, state_dtype
from jax_ext._core.gradient_clip import with_clipped_gradients
from jax_ext._core.spec import Arrays
from jax_ext._scan import each_channel
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.signature import of_sequences
from jax_ext._sequence.steps import with_rank
from jax_ext._sharding.operands import sharded_like

_SWITCHES = ("mask", "is_fresh")


def _as_given(operands: Arrays, sequences: Sequences, dtype: np.dtype) -> Arrays:
    return operands


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """A step, and how an op's operands reach it."""

    step: Callable[..., tuple[Array, Array]]
    """From the state, and keywords for the operands and settings, to the next state and the output.

    All but `is_fresh` come in the state's dtype.
    """
    data: tuple[str, ...]
    """The operands that decide the output's dtype."""
    blocks: tuple[tuple[str, int], ...] = ()
    """For an operand that has several values for each channel, how many."""
    prepare: Callable[[Arrays, Sequences, np.dtype], Arrays] = _as_given
    """Work that is done once, in JAX. It is given the state's dtype."""
    settings: tuple[tuple[str, Any], ...] = ()

    def set(self, **settings: Any) -> Self:
        return dataclasses.replace(self, settings=tuple(settings.items()))

    def sequences(
        self, name: str, shape: Shape, options: Mapping[str, Any], **others: Any
    ) -> Sequences:
        """Checks the sequence options against the `shape` of the operand called `name`."""
        blocks = dict(self.blocks).get(name, 1)
        return Sequences.checked(name, shape, blocks=blocks, **of_sequences(options) | others)

    def run(
        self,
        operands: Arrays,
        sequences: Sequences,
        options: Mapping[str, Any],
        grad_clip: float | None = None,
    ) -> Any:
        """The operands broadcast to the data."""
        static = options["return_carry"], options["implementation"]
        return _run(self, *static, checks.bound("grad_clip", grad_clip), operands, sequences)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(
    recurrence: Recurrence,
    return_carry: bool,
    implementation: Implementation,
    grad_clip: float | None,
    operands: Arrays,
    sequences: Sequences,
) -> Any:
    op = functools.partial(_unclipped, recurrence, return_carry, implementation)
    if grad_clip is not None:
        op = functools.partial(with_clipped_gradients, op, grad_clip)
    data = max(
        (operands[name] for name in recurrence.data),
        key=lambda x: (
            x.shape[:-1] == sequences.shape[:-1],
            x.shape == sequences.shape,
            sum(map(bool, jax.typeof(x).sharding.spec)),
        ),
    )
    return sharded_like(data, sequences.result_axes(return_carry), op, operands, sequences)


def _unclipped(
    recurrence: Recurrence,
    return_carry: bool,
    implementation: Implementation,
    operands: Arrays,
    sequences: Sequences,
) -> Array | tuple[Array, Array]:
    state = state_dtype(*operands.values(), sequences.initial_carry)
    output = complex_if_any(data_dtype(*(operands[name] for name in recurrence.data)), state)
    shape, time_axis = sequences.shape, sequences.time_axis
    params, inputs = {}, {}
    for name, operand in recurrence.prepare(operands, sequences, state).items():
        array = with_rank(operand, len(shape))
        # The gradient of one that broadcasts is a sum, whose terms must not be rounded to 16 bits.
        broadcasts = array.shape[:-1] != shape[:-1] or (array.shape[-1] == 1 and shape[-1] != 1)
        is_inexact = jnp.issubdtype(array.dtype, jnp.inexact)
        is_stored = not broadcasts if is_inexact else name in _SWITCHES
        array = array if is_stored else array.astype(state)
        if operand.ndim < 2 or array.shape[time_axis] != shape[time_axis]:
            params[name] = jnp.broadcast_to(_in(state, array), (*array.shape[:-1], shape[-1]))
        else:
            inputs[name] = array
    step, blocks = _channel_step(recurrence, output), dict(recurrence.blocks)
    results = each_channel.scan(step, params, inputs, blocks, sequences, state, implementation)
    return results if return_carry else results[1]


def _in(dtype: np.dtype, array: Array) -> Array:
    return array if array.dtype == bool else array.astype(dtype)


@functools.cache
def _channel_step(recurrence: Recurrence, output_dtype: np.dtype) -> each_channel.ChannelStep:
    def step(params: Arrays, state: Array, inputs: Arrays) -> tuple[Array, Array]:
        operands = {name: _in(state.dtype, x) for name, x in (params | inputs).items()}
        if "mask" in operands and operands["mask"].dtype == bool:
            # Hidden, or XLA would turn its products into selects, which stop a NaN.
            operands["mask"] = lax.optimization_barrier(operands["mask"].astype(state.dtype))
        state, output = recurrence.step(state, **operands, **dict(recurrence.settings))
        return state, output.astype(output_dtype)

    return step
