"""The minGRU layer."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from jax_ext._cells.min_gru import min_gru
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import state_dtype
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._projection import Projection
from jax_ext.nnx._recurrent import RecurrentLayer


class MinGRU(RecurrentLayer):
    """Projects the inputs to the gates of `jax_ext.min_gru`.

    The parameters are `projection.kernel`, `[in_features, 2·hidden_features]`, and
    `projection.bias`.

    Args:
        in_features: The number of input channels.
        hidden_features: The number of output channels.
        positive: As for `jax_ext.min_gru`.
        use_bias, kernel_init, bias_init, precision, dtype, param_dtype: The projection's options,
            as for `flax.nnx.Linear`.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        positive: bool = False,
        use_bias: bool = True,
        kernel_init: Initializer = nnx.initializers.lecun_normal(),  # noqa: B008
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
        check_sources(rngs, kernel_init=kernel_init, bias_init=bias_init)
        self.hidden_features = checks.size("hidden_features", hidden_features)
        self.positive = checks.flag("positive", positive)
        self.projection = Projection(
            in_features,
            2 * hidden_features,
            use_bias=checks.flag("use_bias", use_bias),
            kernel_init=kernel_init,
            bias_init=bias_init,
            precision=precision,
            dtype=checks.float_dtype("dtype", dtype),
            param_dtype=param_dtype,
            rngs=rngs,
        )

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Array:
        kernel, dtype = self.projection.kernel, self.projection.dtype
        return self._zero_state(input_shape, self.hidden_features, kernel, dtype)

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Array, Array]:
        carry, outputs = min_gru(
            self.projection(without_padding(inputs, sequences)),
            positive=self.positive,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
        # The op has no parameter through which a float64 `param_dtype` could widen its carry.
        return carry.astype(state_dtype(carry, self.projection.kernel[...])), outputs
