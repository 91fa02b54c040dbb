"""From the checked arguments of `scan` to its results."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core.primitives import convert_element_type_p

from jax_ext._core import tables
from jax_ext._scan import fused, reference, stages
from jax_ext._scan.call import Call, Operands, initial_states
from jax_ext._scan.fused import Rows
from jax_ext._scan.graph import Step, Var
from jax_ext._scan.padding import where
from jax_ext._scan.segment_carries import SegmentCarries
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import partitions, sharded_as, typed_as


def is_unfused(call: Call, step: Step) -> bool:
    """Empty arrays leave nothing to fuse."""
    ends = (*step.graph.inputs[step.param_count :], *step.outputs)
    return call.implementation == "xla" or any(0 in var.shape for var in ends)


@functools.partial(jax.jit, static_argnums=0)
def run(call: Call, operands: Operands) -> list[Array]:
    """The leaves of `(carry, ys)`."""
    step = call.step()
    by_segment = None if call.num_segments is None else SegmentCarries(call, step, operands)
    rows = _rows(call, step, operands) if by_segment is None else by_segment.rows
    split = None if is_unfused(call, step) else stages.split(step, call.rows, call.time_major)
    if split is None or call.length == 0:
        finals, outputs = _in_plain_jax(call, step, operands, rows)
    else:
        finals, outputs = fused.run(call, split, operands.params, operands.inputs, rows)
    if by_segment is not None:
        finals = by_segment.final(finals)
    types = call.traced.graph.outputs
    return [_typed(array, var) for array, var in zip([*finals, *outputs], types, strict=True)]


def _typed(array: Array, like: Var) -> Array:
    """`astype` would make a weak type strong, and so promote whatever the result meets."""
    weak_type = like.aval.weak_type
    if (array.dtype, jax.typeof(array).weak_type) == (like.dtype, weak_type):
        return array
    return convert_element_type_p.bind(
        array, new_dtype=like.dtype, weak_type=weak_type, sharding=None
    )


def _rows(call: Call, step: Step, operands: Operands) -> Rows:
    inits = starts = initial_states(call, step, operands)
    sequences = operands.sequences
    if operands.initial_carries is not None:
        given = zip(step.states, operands.initial_carries, strict=True)
        starts = [typed_as(var.aval, x) for var, x in given]
        if sequences is not None and (resets := sequences.reset_carry) is not None:
            specs = [partitions(start) for start in starts]
            starts = sharded_as(specs, _reset, resets, inits, starts)
    if sequences is None or sequences.valid() is None or call.length == 0:
        return Rows(starts, None, None)
    flags = sharded_as(jax.P(*partitions(operands.inputs[0])[:-1]), _flags, sequences)
    return Rows(starts, flags, None if sequences.segment_ids is None else inits)


def _reset(resets: Array, inits: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
    return [where(resets, init, start) for init, start in zip(inits, starts, strict=True)]


def _flags(sequences: Sequences) -> Array:
    flags = sequences.flags()
    assert flags is not None
    return jnp.broadcast_to(flags[..., 0], sequences.shape[:-1])


def _in_plain_jax(
    call: Call, step: Step, operands: Operands, rows: Rows
) -> tuple[Sequence[Array], Sequence[Array]]:
    axis, padding = call.time_axis, rows.padding(call)
    time_first = functools.partial(reference.time_first, axis=axis)
    inputs = operands.inputs if padding is None else map(padding.replayed, operands.inputs)
    flags = None if rows.flags is None else time_first(rows.flags)
    entries = None if rows.entries is None else time_first(rows.entries)
    rank = len(call.batch or ())

    def looked_up(starts: Sequence[Array], entries: Array) -> list[Array]:
        return [tables.looked_up(jnp.moveaxis(x, rank, 0), entries, 0) for x in starts]

    def ends(states: Sequence[Array], flags: Array, entries: Array) -> list[Array]:
        by_entry = reference.ends(states, flags, entries, call.num_segments or 0)
        return [jnp.moveaxis(table, 0, rank) for table in by_entry]

    stacked = [jax.P(None, *partitions(var.aval)) for var in step.states]
    loop = reference.run(
        step,
        operands.params,
        rows.starts,
        list(map(time_first, inputs)),
        flags,
        rows.inits,
        sharded_as(stacked, looked_up, rows.tables, entries) if rows.tables else (),
        length=call.length,
        reverse=call.reverse,
        unroll=call.unroll,
    )
    finals, outputs = loop.final_states, [jnp.moveaxis(each, 0, axis) for each in loop.outputs]
    if entries is not None:
        specs = [*map(call.carry_partitions, step.states)]
        finals = sharded_as(specs, ends, loop.next_states, flags, entries)
    return finals, outputs if padding is None else list(map(padding.zeroed, outputs))
