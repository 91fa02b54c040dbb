"""The RG-LRU layer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.dtypes import promote_dtype
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from jax_ext._cells.rg_lru import RATE_SCALE, RGLRUCarry, rg_lru
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import sharded_like
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._projection import with_bias
from jax_ext.nnx._recurrent import RecurrentLayer

_LECUN_BY_BLOCK = nnx.initializers.lecun_normal(batch_axis=(0, 1))


def _long_memory(
    key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None
) -> Array:
    least_a = jax.random.uniform(key, shape, jnp.float32, 0.9, 0.999, out_sharding=out_sharding)
    return jnp.log(jnp.expm1(-jnp.log(least_a) / RATE_SCALE)).astype(dtype)


def _project_by_block(x: Array, kernel: Array, bias: Array, precision: PrecisionLike) -> Array:
    heads = x.reshape(*x.shape[:-1], *kernel.shape[1:3])
    logits = jnp.einsum("...hi,ghio->...gho", heads, kernel, precision=precision)
    return with_bias(logits.reshape(*x.shape[:-1], bias.size), bias.ravel())


class RGLRU(RecurrentLayer):
    """`jax_ext.rg_lru`, with gates that are block-diagonal projections of the inputs.

    The parameters are `kernel`, `[2, num_heads, width, width]` with `width = features / num_heads`,
    `bias`, `[2, features]`, and `a_param`, `[features]`. The recurrence gate comes first.

    The carry is a `jax_ext.RGLRUCarry`.

    Args:
        features: The number of channels.
        num_heads: The number of blocks in each gate's projection. It must divide `features`.
        kernel_init: Initialises all of `kernel` at once, so give a variance-scaling initialiser
            `batch_axis=(0, 1)`, as the default `lecun_normal` has.
        bias_init: Initialises `bias`.
        a_init: Initialises `a_param`. By default, `a` is uniform in [0.9, 0.999] where `σ(r) = 1`.
        precision, dtype, param_dtype: As for `flax.nnx.Linear`.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        features: int,
        num_heads: int,
        *,
        kernel_init: Initializer = _LECUN_BY_BLOCK,
        bias_init: Initializer = nnx.initializers.zeros,
        a_init: Initializer = _long_memory,
        precision: PrecisionLike = None,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        implementation: Implementation = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.in_features = checks.size("features", features)
        super().__init__(
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            implementation=implementation,
        )
        check_sources(rngs, kernel_init=kernel_init, bias_init=bias_init, a_init=a_init)
        self.features = features
        self.num_heads = checks.size("num_heads", num_heads, least=1)
        width, spare = divmod(features, num_heads)
        if spare:
            raise ValueError(f"num_heads must divide features ({features}), got {num_heads}")
        self.precision = precision
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        self.kernel = nnx.Param(
            kernel_init(rngs.params(), (2, num_heads, width, width), param_dtype)
        )
        self.bias = nnx.Param(bias_init(rngs.params(), (2, features), param_dtype))
        self.a_param = nnx.Param(a_init(rngs.params(), (features,), param_dtype))

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> RGLRUCarry:
        state = self._zero_state(input_shape, self.features, self.a_param, self.dtype)
        return RGLRUCarry(state, jnp.zeros(state.shape[:-1], bool))

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[RGLRUCarry, Array]:
        operands = without_padding(inputs, sequences), self.kernel[...]
        x, kernel = promote_dtype(operands, dtype=self.dtype)
        project = functools.partial(_project_by_block, precision=self.precision)
        gates = sharded_like(x, [*range(x.ndim - 1), None], project, x, kernel, self.bias[...])
        return rg_lru(
            x,
            gates,
            self.a_param[...],
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
