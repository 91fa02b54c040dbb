"""Projections whose bias has an accurate gradient in 16 bits too."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jax_ext._core.dtypes import state_dtype
from jax_ext._sharding.operands import partitions, sharded_like


def with_bias(values: Array, bias: Array) -> Array:
    """It is rounded once it is broadcast, so that its gradient is summed in full precision."""

    def add(values: Array, bias: Array) -> Array:
        wide = jnp.broadcast_to(bias.astype(state_dtype(values, bias)), values.shape)
        return values + wide.astype(values.dtype)

    return sharded_like(values, list(range(values.ndim)), add, values, bias)


class Projection(nnx.Linear):
    """`nnx.Linear`, with its bias added by `with_bias`."""

    def __call__(self, inputs: Array, out_sharding: None = None) -> Array:
        inputs, kernel = self.promote_dtype((inputs, self.kernel[...]), dtype=self.dtype)
        axes = ((inputs.ndim - 1,), (0,)), ((), ())
        *rows, contracted = partitions(inputs)
        summed, columns = partitions(kernel)
        # On an explicit mesh, JAX must be told where a sum over devices goes.
        placed: Any = {"out_sharding": jax.P(*rows, columns)} if contracted and summed else {}
        outputs = self.dot_general(inputs, kernel, axes, precision=self.precision, **placed)
        return outputs if self.bias is None else with_bias(outputs, self.bias[...])
