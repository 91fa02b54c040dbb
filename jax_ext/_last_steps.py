"""The carry of an op that remembers its last inputs."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.core import min_dim

from jax_ext._sequence import Sequences, StepFlag, positions_along
from jax_ext._sharding import shard_like


def last_steps(values: Array, sequences: Sequences) -> Array:
    """The last segment's last `carried_steps` values, oldest first, as `[..., steps, D]`.

    A shorter segment is filled out from the initial carry if that fed it, and otherwise with zeros.
    """
    axis, start, flags = sequences.time_axis, sequences.start(values.dtype), sequences.flags()
    if start is None:
        start = jnp.moveaxis(jnp.zeros(sequences.carry_shape, values.dtype), -2, axis)
    if start.shape[axis] == 0:
        return jnp.moveaxis(start, axis, -2)
    arrays = {"values": values, "start": start} | ({} if flags is None else {"flags": flags})
    gather: Callable[..., Array] = _of_whole_rows if flags is None else _of_segments
    return jnp.moveaxis(gather(sequences, **shard_like(values, arrays, axis)), axis, -2)


def _of_whole_rows(sequences: Sequences, values: Array, start: Array) -> Array:
    axis = sequences.time_axis
    steps, slots = values.shape[axis], start.shape[axis]
    fresh = min_dim(steps, slots)
    if sequences.reverse:
        newest = jnp.flip(lax.slice_in_dim(values, 0, fresh, axis=axis), axis)
    else:
        newest = lax.slice_in_dim(values, steps - fresh, steps, axis=axis)
    both = jnp.concatenate([start, newest], axis)
    return lax.slice_in_dim(both, fresh, fresh + slots, axis=axis)


def _of_segments(sequences: Sequences, values: Array, start: Array, flags: Array) -> Array:
    axis = sequences.time_axis
    turns = sequences.turn_of(positions_along(values.shape, axis))
    slot, slots = positions_along(start.shape, axis), start.shape[axis]

    def last_turn(where: Array, otherwise: int) -> Array:
        return jnp.where(where, turns, otherwise).max(axis, keepdims=True)

    def take(source: Array, index: Array, wanted: Array) -> Array:
        index = jnp.where(wanted, index, source.shape[axis])
        return jnp.take_along_axis(source, index, axis, mode="fill", fill_value=0)

    valid = ~StepFlag.PADDING.marks(flags)
    begin, end = last_turn(valid & ~StepFlag.CONTINUE.marks(flags), 0), last_turn(valid, -1) + 1
    turn = end - slots + slot
    is_fed = ~StepFlag.FROM_NOTHING.marks(flags).any(axis, keepdims=True)
    newest = take(values, sequences.turn_of(turn), turn >= begin)
    return jnp.where(turn >= begin, newest, take(start, slot + end - begin, is_fed))
