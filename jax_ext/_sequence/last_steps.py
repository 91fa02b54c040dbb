"""The carry of an op that remembers its last inputs."""

import jax.numpy as jnp
from jax import Array

from jax_ext._sequence.options import Sequences
from jax_ext._sequence.row_slice import row_slice
from jax_ext._sequence.steps import positions_along


def last_steps(values: Array, sequences: Sequences) -> Array:
    """The last segment's last `carried_steps` values, oldest first, as `[..., steps, D]`.

    A shorter segment is filled out from the initial carry if that fed it, and otherwise with zeros.
    """
    axis, start = sequences.time_axis, sequences.start(values.dtype)
    if start is None:
        start = jnp.moveaxis(jnp.zeros(sequences.carry_shape, values.dtype), -2, axis)
    steps, slots = values.shape[axis], start.shape[axis]
    if steps == 0 or slots == 0:
        return jnp.moveaxis(start, axis, -2)

    begin, end, is_fed = sequences.last_segment()
    if sequences.reverse:
        newest = jnp.flip(row_slice(values, steps - end, slots, axis), axis)
    else:
        newest = row_slice(values, end - slots, slots, axis)
    older = jnp.where(is_fed, row_slice(start, end - begin, slots, axis), 0)
    is_new = end - slots + positions_along(start.shape, axis) >= begin
    return jnp.moveaxis(jnp.where(is_new, newest, older), axis, -2)
