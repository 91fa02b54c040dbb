"""The custom calls that run a pass on our kernels. docs/ffi.md describes their format."""

import math

import jax
import numpy as np

from jax_ext._checks import Shape
from jax_ext._scan.cell import Arrays, Pass

FORWARD_TARGET = "jax_ext_scan_forward_v1"
BACKWARD_TARGET = "jax_ext_scan_backward_v1"


def run(spec: Pass, operands: Arrays) -> Arrays:
    shape = spec.output_shape(operands)
    results = {
        name: jax.ShapeDtypeStruct(spec.result_shape(name, shape), spec.result_dtype(name))
        for name in spec.results
    }
    results["scratch"] = jax.ShapeDtypeStruct((_scratch_size(spec, shape),), spec.state_dtype)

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


def _scratch_size(spec: Pass, shape: Shape) -> int:
    """Room for each row's share of the parameter gradients, or for a GPU to split time.

    The second is under 5% of the output. It depends on the shape alone, so that it serves any
    device. Plans fit the room that they get.
    """
    shares = sum(map(spec.is_param_gradient, spec.results))
    # 6 / 124 is just under 5%, and leaves tiles of 128 steps some slack for the header.
    values_per_tile = 6 * spec.data_dtype.itemsize // spec.state_dtype.itemsize
    tile_values = shape[spec.time_axis] // 124 * values_per_tile
    sequences = math.prod(spec.result_shape("final_carry", shape))
    return sequences * jax.core.max_dim(shares, tile_values)
