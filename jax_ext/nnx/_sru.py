"""The SRU layer."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from jax_ext._cells.sru import ACTIVATIONS, Activation, sru
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import state_dtype
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._recurrent import RecurrentLayer


def _uniform_v(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
    """With a variance of 1/2, as in the authors' package."""
    bound = math.sqrt(1.5)
    return jax.random.uniform(key, shape, dtype, -bound, bound, out_sharding=out_sharding)


class SRU(RecurrentLayer):
    """Projects the inputs to the gates of `jax_ext.sru`, and feeds them to its highway too.

    The parameters are `projection.kernel`, `[in_features, 3·hidden_features]`, and `v` and `bias`,
    both `[2, hidden_features]`. If the widths differ, the highway has `skip_projection.kernel`.

    Args:
        in_features: The number of input channels.
        hidden_features: The number of output channels.
        activation: `"tanh"`, or `None` for the identity.
        highway_bias: Added to the initial `bias[1]`. Below 0, the layer starts nearer its highway.
        rescale: Whether to scale the highway by `sqrt(1 + 2·exp(highway_bias))`, which keeps the
            variance of a deep stack at first. With a `skip_projection`, only its initial kernel is
            scaled.
        kernel_init: Initialises the projections.
        recurrent_init: Initialises `v`. By default it is uniform, with a variance of 1/2.
        bias_init: Initialises `bias`.
        precision, dtype, param_dtype: As for `flax.nnx.Linear`.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        activation: Activation = None,
        highway_bias: float = 0.0,
        rescale: bool = True,
        kernel_init: Initializer = nnx.initializers.lecun_uniform(),  # noqa: B008
        recurrent_init: Initializer = _uniform_v,
        bias_init: Initializer = nnx.initializers.zeros,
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
        self.in_features = checks.size("in_features", in_features)
        super().__init__(
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            implementation=implementation,
        )
        checks.choice("activation", activation, ACTIVATIONS)
        check_sources(
            rngs, kernel_init=kernel_init, recurrent_init=recurrent_init, bias_init=bias_init
        )
        self.hidden_features = checks.size("hidden_features", hidden_features)
        self.activation = activation
        highway_bias = checks.number("highway_bias", highway_bias)
        if not abs(highway_bias) <= 100:
            raise ValueError(f"highway_bias must be from -100 to 100, got {highway_bias}")
        rescale = checks.flag("rescale", rescale)
        self.skip_scale = math.sqrt(1 + 2 * math.exp(highway_bias)) if rescale else 1.0

        linear = functools.partial(
            nnx.Linear,
            in_features,
            use_bias=False,
            kernel_init=kernel_init,
            precision=precision,
            dtype=checks.float_dtype("dtype", dtype),
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.projection = linear(3 * hidden_features)
        shape = (2, hidden_features)
        self.v = nnx.Param(recurrent_init(rngs.params(), shape, param_dtype))
        self.bias = nnx.Param(bias_init(rngs.params(), shape, param_dtype))
        self.bias[...] += jnp.array([[0], [highway_bias]], param_dtype)
        self.skip_projection: nnx.Linear | None = nnx.data(None)
        if in_features != hidden_features:
            self.skip_projection = linear(hidden_features)
            self.skip_projection.kernel[...] *= self.skip_scale

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Array:
        return self._zero_state(input_shape, self.hidden_features, self.v, self.projection.dtype)

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Array, Array]:
        inputs = without_padding(inputs, sequences)
        gates = self.projection(inputs)
        if self.skip_projection is None:
            # In 16 bits the scale itself would be rounded.
            skip = (self.skip_scale * inputs.astype(state_dtype(gates))).astype(gates.dtype)
        else:
            skip = self.skip_projection(inputs)
        return sru(
            gates,
            skip,
            self.v[...],
            self.bias[...],
            activation=self.activation,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
