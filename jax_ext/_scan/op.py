"""From the checked arguments of `scan` to its results."""

import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core.primitives import convert_element_type_p

from jax_ext._scan import fused, reference, stages
from jax_ext._scan.call import Call, Operands
from jax_ext._scan.fused import Rows
from jax_ext._scan.graph import Step, Var
from jax_ext._scan.padding import where
from jax_ext._scan.widening import rounded_to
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
    def carried(arrays: Iterable[Array]) -> list[Array]:
        return [typed_as(var.aval, x) for var, x in zip(step.states, arrays, strict=True)]

    # A Python number is rounded to its state's dtype, as it is where the step compares with it.
    dtypes = (state.dtype for state in call.traced.states)
    inits = starts = carried(map(rounded_to, dtypes, operands.inits))
    sequences = operands.sequences
    if operands.initial_carries is not None:
        starts = carried(operands.initial_carries)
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
