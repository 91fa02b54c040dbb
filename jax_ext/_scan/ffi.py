"""The custom calls that run a pass on our kernels. docs/ffi.md describes their format."""

import math

import jax
import numpy as np
from jax import lax

from jax_ext._scan.cell import Arrays, Pass

FORWARD_TARGET = "jax_ext_scan_forward_v1"
BACKWARD_TARGET = "jax_ext_scan_backward_v1"


def run(spec: Pass, operands: Arrays) -> Arrays:
    shape = lax.broadcast_shapes(*(operand.shape for operand in operands.values()))
    results = {
        name: jax.ShapeDtypeStruct(spec.result_shape(name, shape), spec.result_dtype(name))
        for name in spec.results
    }
    if spec.backward:
        share = math.prod(spec.result_shape("d_initial_carry", shape))
        shares = sum(map(spec.is_param_gradient, spec.results))
        results["scratch"] = jax.ShapeDtypeStruct((shares * share,), spec.state_dtype)

    target = BACKWARD_TARGET if spec.backward else FORWARD_TARGET
    values = jax.ffi.ffi_call(target, list(results.values()))(
        *operands.values(),
        cell=spec.cell.name,
        state_dtype=spec.state_dtype.name,
        time_axis=np.int64(spec.time_axis),
        reverse=spec.reverse,
        operands=" ".join(operands),
        results=" ".join(results),
    )
    return dict(zip(spec.results, values, strict=False))
