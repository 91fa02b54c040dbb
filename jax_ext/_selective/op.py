"""From a selective scan's checked arguments to its results."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._core import derivative
from jax_ext._core.checks import Implementation
from jax_ext._core.dtypes import data_dtype, state_dtype
from jax_ext._core.spec import Arrays
from jax_ext._core.tables import last_states_name
from jax_ext._selective.passes import SelectivePass
from jax_ext._selective.spec import BY_CHANNEL, COUPLINGS, STREAMS
from jax_ext._sequence.carries import Carries
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import with_rank
from jax_ext._sharding.operands import sharded_like


@functools.partial(jax.jit, static_argnames=("softplus", "return_carry", "implementation"))
def run(
    operands: Arrays,
    sequences: Sequences,
    *,
    softplus: bool,
    return_carry: bool,
    implementation: Implementation,
) -> Array | tuple[Array, Array]:
    """`sequences` has the carry as the user gave it."""
    rank, time_axis = len(sequences.shape), sequences.time_axis
    own_groups = [operands[name].shape[-2] for name in COUPLINGS if operands[name].ndim > rank]
    groups = own_groups[0] if len(set(own_groups)) == 1 else math.lcm(*own_groups)
    data = data_dtype(*(x for name, x in operands.items() if name in STREAMS + COUPLINGS))
    state = state_dtype(*operands.values(), sequences.initial_carry)
    # The streams share a dtype, and a weakly typed one must not be rounded to the others'.
    has_weak = any(jax.typeof(x).weak_type for name, x in operands.items() if name in STREAMS)
    spec = SelectivePass(
        states=operands["a"].shape[1],
        softplus=softplus,
        time_axis=time_axis,
        reverse=sequences.reverse,
        group_axes=(rank - 1,) if groups != 1 else (),
        data_dtype=state if has_weak else data,
        state_dtype=state,
        entry_count=sequences.num_segments,
        results=("output", last_states_name(sequences.num_segments)),
        implementation=implementation,
    )

    def op(operands: Arrays, sequences: Sequences) -> Any:
        arrays = _laid_out(spec, operands, rank)
        # A channel's states lie as a convolution's carried steps do.
        given = sequences.initial_carry
        carry = None if given is None else with_rank(given, len(sequences.carry_shape) + 1).mT
        by_state = dataclasses.replace(sequences, initial_carry=carry, carried_steps=spec.states)
        carries = Carries(by_state, state)
        arrays = {n: _in_groups(n, x, groups, rank) for n, x in (arrays | carries.operands).items()}
        results = derivative.run(spec, arrays)
        output, last = (results[name] for name in spec.results)
        output = output.reshape(sequences.shape).astype(data)
        last = last.reshape(*last.shape[: rank - 1], sequences.shape[-1])
        return (carries.final(last).mT, output) if return_carry else output

    carry_axes, output_axes = sequences.result_axes(return_carry=True)
    axes = ([*carry_axes, None], output_axes) if return_carry else output_axes
    return sharded_like(operands["x"], axes, op, operands, sequences)


def _laid_out(spec: SelectivePass, operands: Arrays, rank: int) -> Arrays:
    """In the pass's dtypes, and with states along time."""
    arrays = {name: x.astype(spec.role(name).dtype) for name, x in operands.items()}
    arrays |= {name: with_rank(arrays[name], rank) for name in BY_CHANNEL if name in arrays}
    arrays["a"] = jnp.moveaxis(with_rank(arrays["a"], rank), -1, spec.time_axis)
    return arrays


def _in_groups(name: str, array: Array, groups: int, rank: int) -> Array:
    """Several groups become a batch axis, just before the channels."""
    leading, last = array.shape[: rank - 1], array.shape[-1]
    if groups == 1:
        return array.reshape(*leading, last)
    if name not in (*COUPLINGS, "flags", "entries"):
        return array.reshape(*leading, groups, last // groups)
    if array.ndim == rank:
        return array[..., None, :]
    own = array.shape[-2]
    return array if own in (1, groups) else jnp.repeat(array, groups // own, -2)
