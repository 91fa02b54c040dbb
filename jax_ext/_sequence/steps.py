"""Step flags, and moves along time. A step's *turn* is its index in the order of consumption."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core.checks import Shape


class StepFlag(enum.IntEnum):
    """Where a step's previous state comes from. The values are part of the FFI format."""

    PADDING = 0
    CONTINUE = 1
    FROM_NOTHING = 2
    FROM_CARRY = 3

    def marks(self, flags: Array) -> Array:
        return flags & np.uint8(3) == np.uint8(self)


def as_positions(integers: Array) -> Array:
    """Converts to JAX's default integer, saturating where a plain cast would wrap around."""
    position = jax.dtypes.canonicalize_dtype(np.int64)
    largest = min(jnp.iinfo(integers.dtype).max, jnp.iinfo(position).max)
    return jnp.minimum(integers, np.asarray(largest, integers.dtype)).astype(position)


def positions_along(shape: Shape, axis: int) -> Array:
    """The indices along one axis of `shape`, with size 1 on the others."""
    sizes = [size if other == axis else 1 for other, size in enumerate(shape)]
    return lax.broadcasted_iota(jax.dtypes.canonicalize_dtype(np.int64), sizes, axis)


def turns_along(shape: Shape, time_axis: int, reverse: bool) -> Array:
    positions = positions_along(shape, time_axis)
    return shape[time_axis] - 1 - positions if reverse else positions


def first_valid_turn(valid: Array, time_axis: int, reverse: bool) -> Array:
    """How many steps each row consumes before its first valid one: all, if it has none."""
    turns = turns_along(valid.shape, time_axis, reverse)
    steps = valid.shape[time_axis]
    return jnp.where(valid, turns, steps).min(time_axis, keepdims=True, initial=steps)


def head(values: Array, time_axis: int, reverse: bool) -> Array:
    """The first step to be consumed."""
    return tail(values, 1, time_axis, not reverse)


def tail(values: Array, count: int, time_axis: int, reverse: bool) -> Array:
    """The last steps to be consumed, in that order."""
    if reverse:
        return jnp.flip(lax.slice_in_dim(values, 0, count, axis=time_axis), time_axis)
    return lax.slice_in_dim(values, -count, None, axis=time_axis)


def resumed(flags: Array, time_axis: int, reverse: bool) -> Array:
    """The flags of a piece cut from longer rows, whose carry stands for the steps before it."""
    is_cut = StepFlag.CONTINUE.marks(flags) & (turns_along(flags.shape, time_axis, reverse) == 0)
    return jnp.where(is_cut, flags | np.uint8(StepFlag.FROM_CARRY), flags)


def with_rank(values: Array, rank: int) -> Array:
    """Adds leading axes of size 1."""
    return lax.expand_dims(values, range(rank - values.ndim))


def predecessors(
    values: Array, start: Array | None, flags: Array | None, time_axis: int, reverse: bool
) -> Array:
    """What each step follows: the step before it in its segment, or `start`, or 0."""
    if values.shape[time_axis] == 0:
        return values
    previous = shifted(values, time_axis, reverse)
    if flags is not None:
        previous = jnp.where(StepFlag.CONTINUE.marks(flags), previous, 0)
    if start is None:
        return previous
    if flags is None:
        return jnp.where(shifted(jnp.ones_like(values, bool), time_axis, reverse), previous, start)
    return jnp.where(StepFlag.FROM_CARRY.marks(flags), start, previous)


def shifted(values: Array, time_axis: int, reverse: bool) -> Array:
    """Delays by one step, in the order of consumption. The first step gets 0."""
    padding = [(0, 0, 0)] * values.ndim
    padding[time_axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(values, np.zeros((), values.dtype), padding)
