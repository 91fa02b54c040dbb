"""Arrays with an *entry* for each packed segment, along the time axis. Marked steps use them.

Here flags and entries have one shape, with size 1 on the last axis.
"""

import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Mark(enum.IntEnum):
    """The bits of a step's flag that send it to its entry. They are part of the FFI format."""

    STARTS = 4
    ENDS = 8
    GIVES_GRADIENT = 16

    def marks(self, flags: Array) -> Array:
        return flags & np.uint8(self) != 0

    def added_to(self, flags: Array, where: Array) -> Array:
        return flags | jnp.where(where, np.uint8(self), np.uint8(0))


def looked_up(table: Array, entries: Array, axis: int) -> Array:
    """A table's values at `entries`, which has its leading axes. Those that it lacks are 0."""
    entries = lax.expand_dims(entries, range(entries.ndim, table.ndim))
    zero = np.zeros((), table.dtype).item()
    return jnp.take_along_axis(table, entries, axis, "fill", zero, wrap_negative_indices=False)


def added_at(table: Array, entries: Array, values: Array, axis: int) -> Array:
    """`entries` lacks the others' last axis. Values at those that the table lacks are dropped."""

    def of_row(table: Array, entries: Array, values: Array) -> Array:
        return table.at[entries].add(values, mode="drop", wrap_negative_indices=False)

    entries = jnp.broadcast_to(entries, values.shape[:-1])
    return _for_each_row(of_row, entries.ndim, axis)(table, entries, values)


def _for_each_row(function: Callable[..., Array], rank: int, axis: int) -> Callable[..., Array]:
    """Maps over all of the first `rank` axes but one."""
    for mapped in [1] * (rank - 1 - axis) + [0] * axis:
        function = jax.vmap(function, mapped, mapped)
    return function


def last_of_each(turns: Array, entries: Array, count: int, axis: int) -> tuple[Array, Array]:
    """Each entry's last turn, or -1 if it has no steps, and which steps those are."""

    def of_row(turns: Array, entries: Array) -> Array:
        places = jnp.full(count, -1, turns.dtype).at[entries]
        return places.max(turns, mode="drop", wrap_negative_indices=False)

    last = _for_each_row(of_row, entries.ndim, axis)(*jnp.broadcast_arrays(turns, entries))
    return last, (entries >= 0) & (looked_up(last, entries, axis) == turns)


def summed_over_runs(
    call: Callable[[Array, bool], dict[str, Array]],
    flags: Array,
    entries: Array,
    count: int,
    axis: int,
) -> dict[str, Array]:
    """The results of a backward pass that gives its starts' gradients.

    A kernel only writes those, since atomic sums would not repeat. So it is called again for each
    further run that an entry has. `call` takes the flags, and whether to give only those.
    """
    positions = lax.broadcasted_iota(np.int32, entries.shape, axis)

    def once(pending: Array, is_extra: bool) -> tuple[Array, dict[str, Array]]:
        _, chosen = last_of_each(positions, pending, count, axis)
        results = call(Mark.GIVES_GRADIENT.added_to(flags, chosen), is_extra)
        return jnp.where(chosen, -1, pending), results

    def again(loop: tuple[Array, dict[str, Array]]) -> tuple[Array, dict[str, Array]]:
        pending, terms = once(loop[0], is_extra=True)
        return pending, {name: total + terms[name] for name, total in loop[1].items()}

    pending, results = once(jnp.where(Mark.STARTS.marks(flags), entries, -1), is_extra=False)
    sums = {name: x for name, x in results.items() if is_start_gradient(name)}
    with jax.named_scope("further_runs"):
        _, sums = lax.while_loop(lambda loop: (loop[0] >= 0).any(), again, (pending, sums))
    return results | sums


def last_states_name(entry_count: int | None) -> str:
    """The name, or the prefix, of a recurrence's results that become its carry."""
    return "final_carry" if entry_count is None else "ends"


def is_start_gradient(name: str) -> bool:
    return name.startswith("d_starts")
