"""The custom call that runs a pass on our kernels. docs/ffi.md describes its format."""

import jax

from jax_ext._core.spec import Arrays, Pass


def run(spec: Pass, operands: Arrays) -> Arrays:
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
