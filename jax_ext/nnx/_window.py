"""Each step's input beside the inputs that came just before it in its segment."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jax_ext._core.tables import Mark, looked_up
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.last_steps import last_steps
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import predecessors
from jax_ext._sharding.operands import sharded_like


def windows(inputs: Array, earlier: Array, sequences: Sequences) -> tuple[Array, Array]:
    """Runs a shift register over `inputs`, which is emptied wherever a state would be.

    Args:
        inputs: `[..., T, D]` or `[T, ..., D]`, with zeros for padding.
        earlier: The register before the first valid step, `[..., window - 1, D]`, oldest first.
        sequences: The layout of `inputs`.

    Returns:
        The register after the last valid step, and `[x_t, x_{t-1}, …]` along the last axis.
    """
    fed = dataclasses.replace(sequences, initial_carry=earlier, carried_steps=earlier.shape[-2])
    return sharded_like(inputs, fed.result_axes(return_carry=True), _windows, inputs, fed)


def _windows(inputs: Array, sequences: Sequences) -> tuple[Array, Array]:
    earlier, delayed = sequences.initial_carry, [inputs]
    assert earlier is not None
    axis, reverse = sequences.time_axis, sequences.reverse
    for slot in reversed(range(earlier.shape[-2])):
        fed = dataclasses.replace(
            sequences, initial_carry=earlier[..., slot, :], carried_steps=None
        )
        start = fed.start(inputs.dtype)
        if fed.num_segments is None or start is None:
            delayed.append(predecessors(delayed[-1], start, fed.flags(), axis, reverse))
            continue
        flags, ids, _ = Entries.of(fed)
        starts = looked_up(start, jnp.where(Mark.STARTS.marks(flags), ids, -1), axis)
        delayed.append(predecessors(delayed[-1], None, flags, axis, reverse) + starts)
    return last_steps(inputs.astype(earlier.dtype), sequences), jnp.concatenate(delayed, axis=-1)
