"""From the checked arguments of `scan` to its results."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._scan import fused, reference, stages
from jax_ext._scan.call import Call, Operands
from jax_ext._scan.fused import Rows
from jax_ext._scan.graph import Step, Var
from jax_ext._scan.padding import where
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
    rows = _rows(call, step, operands)
    split = None if is_unfused(call, step) else stages.split(step, call.rows, call.time_major)
    if split is None or call.length == 0:
        finals, outputs = _in_plain_jax(call, step, operands, rows)
    else:
        finals, outputs = fused.run(call, split, operands.params, operands.inputs, rows)
    return [
        *(x.astype(dtype) for x, dtype in zip(finals, call.state_dtypes, strict=True)),
        *outputs,
    ]


def _rows(call: Call, step: Step, operands: Operands) -> Rows:
    def carried(array: Array, state: Var) -> Array:
        return typed_as(state.aval, array)

    inits = starts = list(map(carried, operands.inits, step.states))
    sequences = operands.sequences
    if operands.initial_carries is not None:
        starts = list(map(carried, operands.initial_carries, step.states))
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

    def time_first(array: Array) -> Array:
        """`lax.scan` needs it whole on each device."""
        moved = jnp.moveaxis(array, axis, 0)
        spec = partitions(moved)
        return moved if spec[0] is None else jax.reshard(moved, jax.P(None, *spec[1:]))

    inputs = operands.inputs if padding is None else map(padding.replayed, operands.inputs)
    loop = reference.run(
        step,
        operands.params,
        rows.starts,
        list(map(time_first, inputs)),
        flags=None if rows.flags is None else time_first(rows.flags),
        inits=rows.inits,
        length=call.length,
        reverse=call.reverse,
        unroll=call.unroll,
    )
    outputs = [jnp.moveaxis(each, 0, axis) for each in loop.outputs]
    return loop.final_states, outputs if padding is None else list(map(padding.zeroed, outputs))
