"""The custom call that runs a pass on our kernels. docs/ffi.md describes its format."""

import jax

from jax_ext._core import tables
from jax_ext._core.spec import Arrays, Pass, SequencePass


def run(spec: Pass, operands: Arrays) -> Arrays:
    summed = tuple(filter(tables.is_start_gradient, spec.results))
    if not (summed and isinstance(spec, SequencePass) and spec.entry_count):
        return _call(spec, operands)

    def call(flags: jax.Array, is_extra: bool) -> Arrays:
        return _call(spec.giving(summed) if is_extra else spec, operands | {"flags": flags})

    flags, entries = jax.numpy.broadcast_arrays(operands["flags"], operands["entries"])
    return tables.summed_over_runs(call, flags, entries, spec.entry_count, spec.time_axis)


def _call(spec: Pass, operands: Arrays) -> Arrays:
    operands = spec.for_kernels(operands)
    shape = spec.output_shape(operands)
    results = {
        name: jax.ShapeDtypeStruct(spec.result_shape(name, shape), spec.role(name).dtype)
        for name in spec.results
    }
    scratch_size = spec.scratch_size(operands, shape)
    results["scratch"] = jax.ShapeDtypeStruct((scratch_size,), spec.state_dtype)

    target = f"jax_ext_{spec.family}_{'backward' if spec.backward else 'forward'}_v{spec.version}"
    values = jax.ffi.ffi_call(target, list(results.values()))(
        *operands.values(),
        **spec.attributes,
        operands=" ".join(operands),
        results=" ".join(results),
    )
    # Or XLA may write a result straight into a slice of an array, over an operand in that slice.
    return jax.lax.optimization_barrier(dict(zip(spec.results, values, strict=False)))
