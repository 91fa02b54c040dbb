"""From a convolution's checked arguments to its results."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._conv import heads
from jax_ext._conv.passes import ConvPass
from jax_ext._conv.spec import saves_slopes
from jax_ext._core import derivative
from jax_ext._core.checks import Implementation
from jax_ext._core.dtypes import data_dtype, state_dtype
from jax_ext._core.spec import Arrays
from jax_ext._sequence.last_steps import with_last_steps
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import StepFlag, first_valid_turn, with_rank
from jax_ext._sharding.operands import sharded_like


@functools.partial(
    jax.jit, static_argnames=("silu", "newest_first", "return_carry", "implementation")
)
def convolve(
    x: Array,
    w: Array,
    bias: Array | None,
    sequences: Sequences,
    *,
    silu: bool = False,
    newest_first: bool = False,
    return_carry: bool = False,
    implementation: Implementation,
) -> Array | tuple[Array, Array]:
    data, state = data_dtype(x), state_dtype(x, w, bias, sequences.initial_carry)
    spec = ConvPass(
        taps=w.shape[0],
        silu=silu,
        newest_first=newest_first,
        time_axis=sequences.time_axis,
        reverse=sequences.reverse,
        data_dtype=state if saves_slopes(w.shape[0], silu) else data,  # Slopes must not be rounded.
        state_dtype=state,
        results=("output",),
        implementation=implementation,
    )

    def op(x: Array, w: Array, bias: Array | None, sequences: Sequences) -> Any:
        x, carry = with_last_steps(x.astype(data), sequences) if return_carry else (x, None)
        operands = {"x": x.astype(spec.data_dtype)} | _parameters(spec, w, bias, x.ndim)
        operands |= _options(spec, operands["w"], sequences)
        count = operands["starts"].shape[spec.time_axis] if "starts" in operands else None
        results = derivative.run(dataclasses.replace(spec, entry_count=count), operands)
        output = results["output"].astype(data)
        return (carry, output) if return_carry else output

    return sharded_like(x, sequences.result_axes(return_carry), op, x, w, bias, sequences)


def _parameters(spec: ConvPass, w: Array, bias: Array | None, rank: int) -> Arrays:
    batch_axes = [axis for axis in range(rank - 1) if axis != spec.time_axis]
    parameters = {"w": jnp.expand_dims(w.astype(spec.state_dtype), batch_axes)}
    if bias is not None:
        parameters["bias"] = with_rank(bias.astype(spec.state_dtype), rank)
    return parameters


def _options(spec: ConvPass, w: Array, sequences: Sequences) -> Arrays:
    """The sequence options, as the operands of docs/ffi.md."""
    flags = dataclasses.replace(sequences, initial_carry=None).flags()
    options = {} if flags is None else {"flags": flags}
    carry, steps = sequences.start(spec.data_dtype), sequences.shape[spec.time_axis]
    if carry is None or spec.taps == 1 or steps == 0:
        return options
    if sequences.num_segments is not None:
        return heads.operands(spec, w, carry, sequences)
    if flags is None:
        return {"initial_carry": carry}
    first_step = first_valid_turn(~StepFlag.PADDING.marks(flags), spec.time_axis, spec.reverse)
    # An empty row's carry feeds nothing, so a NaN in it must not reach the filter's gradient.
    carry = jnp.where(first_step < steps, carry, 0)
    return options | {"first_step": first_step, "initial_carry": carry}
