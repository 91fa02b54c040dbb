"""Depthwise convolution layers."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer
from jax import Array
from jax.typing import ArrayLike

from jax_ext._conv.api import ACTIVATIONS, Activation, causal_conv, row_conv
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import data_dtype
from jax_ext._native import MAX_TAPS
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import check_features, in_dtype
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._recurrent import RecurrentLayer, carry_dtype

# A filter is `[W, features]`, so its fan-in is W.
_DEFAULT_INIT = nnx.initializers.lecun_normal()


class RowConv(nnx.Module):
    """`jax_ext.row_conv` with its filter, `kernel`, which is `[lookahead + 1, features]`.

    Args:
        features: The number of channels.
        lookahead: How many later steps each step sees, from 0 to 1023.
        kernel_init: Initialises the filter.
        dtype: The dtype of inputs and outputs. By default the inputs keep theirs.
        param_dtype: The dtype of the filter.
        time_major: The default for a call.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        features: int,
        lookahead: int,
        *,
        kernel_init: Initializer = _DEFAULT_INIT,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        time_major: bool = False,
        implementation: Implementation = None,
        rngs: nnx.Rngs,
    ) -> None:
        checks.implementation(implementation)
        check_sources(rngs, kernel_init=kernel_init)
        self.features = checks.size("features", features)
        self.lookahead = checks.size("lookahead", lookahead, most=MAX_TAPS - 1)
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        self.time_major = checks.flag("time_major", time_major)
        self.implementation = implementation
        self.kernel = nnx.Param(kernel_init(rngs.params(), (lookahead + 1, features), param_dtype))

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        seq_lengths: ArrayLike | None = None,
        segment_ids: ArrayLike | None = None,
        time_major: bool | None = None,
    ) -> Array:
        """Runs the layer over `[..., T, features]`, with the keywords of `jax_ext.row_conv`."""
        inputs = checks.real_array("inputs", inputs)
        check_features("inputs", inputs.shape, self.features)
        return row_conv(
            in_dtype(inputs, self.dtype),
            self.kernel[...],
            seq_lengths=seq_lengths,
            segment_ids=segment_ids,
            time_major=self.time_major if time_major is None else time_major,
            implementation=self.implementation,
        )


class CausalConv(RecurrentLayer):
    """`jax_ext.causal_conv` with its parameters: `kernel`, `[width, features]`, and `bias`.

    It is called as a recurrent layer is. The carry is the last `width - 1` inputs, oldest first,
    or `None` if there are none.

    Args:
        features: The number of channels.
        width: How many inputs each step sees, its own included, from 1 to 1024.
        activation: `"silu"`, or `None` for the identity.
        use_bias: Whether to add a bias.
        kernel_init: Initialises the filter.
        bias_init: Initialises the bias.
        dtype: The dtype of inputs, outputs and the carry. By default the inputs keep theirs, and
            the carry is float32 or wider.
        param_dtype: The dtype of the parameters.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        features: int,
        width: int,
        *,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_init: Initializer = _DEFAULT_INIT,
        bias_init: Initializer = nnx.initializers.zeros,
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
        checks.choice("activation", activation, ACTIVATIONS)
        check_sources(rngs, kernel_init=kernel_init, bias_init=bias_init)
        self.features = features
        self.width = checks.size("width", width, least=1, most=MAX_TAPS)
        self.activation = activation
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        self.kernel = nnx.Param(kernel_init(rngs.params(), (width, features), param_dtype))
        self.bias = (
            nnx.Param(bias_init(rngs.params(), (features,), param_dtype))
            if checks.flag("use_bias", use_bias)
            else nnx.data(None)
        )

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Array | None:
        check_features("input_shape", input_shape, self.features)
        shape = (*input_shape[:-1], self.width - 1, self.features)
        dtype = self.dtype or carry_dtype(self.kernel[...], None)
        # Orbax cannot save an empty array.
        return jnp.zeros(shape, dtype) if self.width > 1 else None

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Array | None, Array]:
        carry, outputs = causal_conv(
            in_dtype(inputs, self.dtype),
            self.kernel[...],
            None if self.bias is None else self.bias[...],
            activation=self.activation,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
        # `initialize_carry` cannot know the inputs' dtype, and `lax.scan` needs the two to agree.
        zeros = self.initialize_carry(inputs.shape)
        return None if zeros is None else carry.astype(data_dtype(carry, zeros)), outputs
