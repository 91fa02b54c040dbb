"""The carry of an op that remembers its last inputs."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ext._core import linear_map
from jax_ext._core.spec import Arrays
from jax_ext._core.tables import looked_up
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.row_slice import row_slice
from jax_ext._sequence.steps import positions_along, tail


def last_steps(values: Array, sequences: Sequences) -> Array:
    """The last segment's last `carried_steps` values, oldest first, or those of each entry's.

    A shorter segment is filled out from the initial carry if that fed it, and otherwise with zeros.
    """
    axis, start = sequences.time_axis, sequences.start(values.dtype)
    if start is None:
        start = dataclasses.replace(sequences, initial_carry=jnp.zeros(())).start(values.dtype)
        assert start is not None
    if values.shape[axis] == 0 or start.shape[axis] == 0:
        return sequences.as_carry(start)
    last = _of_row if sequences.num_segments is None else _of_each_entry
    return sequences.as_carry(last(values, start, sequences))


def with_last_steps(values: Array, sequences: Sequences) -> tuple[Array, Array]:
    """`values`, to be used in their own place, and their `last_steps`.

    The carry's gradient is then added in place. JAX would pad it, and add two whole arrays.
    """
    steps, slots = values.shape[sequences.time_axis], sequences.carried_steps
    is_whole = sequences.valid() is None and not jax.export.is_symbolic_dim(steps)
    if not (is_whole and slots and steps > 2 * slots):
        return values, last_steps(values, sequences)
    values, newest = _with_tail(slots, sequences.time_axis, sequences.reverse, values)
    return values, sequences.as_carry(newest)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _with_tail(count: int, axis: int, reverse: bool, values: Array) -> tuple[Array, Array]:
    return values, tail(values, count, axis, reverse)


@_with_tail.defjvp
def _with_tail_jvp(
    count: int, axis: int, reverse: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    def apply(_: None, given: Arrays) -> Arrays:
        return given | {"tail": tail(given["all"], count, axis, reverse)}

    def transpose(_: None, given: Arrays) -> Arrays:
        if "tail" not in given:
            return given
        whole = given["all"] if "all" in given else linear_map.zeros(types["all"])
        # XLA would copy an array that one kernel both reads and updates.
        sums = lax.optimization_barrier(tail(whole, count, axis, reverse) + given["tail"])
        sums, start = (jnp.flip(sums, axis), 0) if reverse else (sums, whole.shape[axis] - count)
        return {"all": lax.dynamic_update_slice_in_dim(whole, sums, start, axis)}

    results = apply(None, {"all": primals[0]})
    types = {name: jax.typeof(x).to_tangent_aval() for name, x in results.items()}
    slopes = linear_map.bind(apply, transpose, None, {"all": tangents[0]}, types)
    return (results["all"], results["tail"]), (slopes["all"], slopes["tail"])


def _of_row(values: Array, start: Array, sequences: Sequences) -> Array:
    axis = sequences.time_axis
    steps, slots = values.shape[axis], start.shape[axis]
    if sequences.valid() is None and not jax.export.is_symbolic_dim(steps):
        newest = tail(values, min(steps, slots), axis, sequences.reverse)
        return jnp.concatenate(
            [lax.slice_in_dim(start, min(steps, slots), None, axis=axis), newest], axis
        )
    begin, end, is_fed = sequences.last_segment()
    if sequences.reverse:
        newest = jnp.flip(row_slice(values, steps - end, slots, axis), axis)
    else:
        newest = row_slice(values, end - slots, slots, axis)
    older = jnp.where(is_fed, row_slice(start, end - begin, slots, axis), 0)
    is_new = end - slots + positions_along(start.shape, axis) >= begin
    return jnp.where(is_new, newest, older)


def _of_each_entry(values: Array, start: Array, sequences: Sequences) -> Array:
    axis, slots, entries = sequences.time_axis, sequences.carry_shape[-2], Entries.of(sequences)

    def at_turns(array: Array, turns: Array) -> Array:
        positions = array.shape[axis] - 1 - turns if sequences.reverse else turns
        return looked_up(array, positions, axis)

    # An entry without steps begins and ends at turn 0.
    begins = at_turns(entries.run_starts(sequences)[0], entries.last_turns)
    begin, end = (jnp.repeat(x, slots, axis) for x in (begins, entries.last_turns + 1))
    places = positions_along(start.shape, axis)
    turns = end - slots + places % slots
    newest = at_turns(values, jnp.where(turns >= begin, turns, -1))
    return jnp.where(turns >= begin, newest, looked_up(start, places + end - begin, axis))
