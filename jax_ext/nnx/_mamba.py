"""Mamba's mixer (Gu and Dao, 2023)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._native import MAX_STATES, MAX_TAPS
from jax_ext._selective.api import selective_scan
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._conv import CausalConv
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import check_features, without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._projection import Projection
from jax_ext.nnx._recurrent import RecurrentLayer, carry_dtype, parts_of

_STEP_SIZES = (1e-3, 1e-1)
_AS_IN_TORCH = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _within(limit: float) -> Initializer:
    def draw(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        return jax.random.uniform(key, shape, dtype, -limit, limit, out_sharding=out_sharding)

    return draw


def _step_size_logits(
    key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None
) -> Array:
    least, most = map(math.log, _STEP_SIZES)
    logs = jax.random.uniform(key, shape, dtype, least, most, out_sharding=out_sharding)
    return jnp.log(jnp.expm1(jnp.exp(logs)))


def _logs_of_counts(
    key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None
) -> Array:
    logs = jnp.log(jnp.arange(1, shape[-1] + 1, dtype=dtype))
    return jnp.broadcast_to(logs, shape, out_sharding=out_sharding)


class Mamba(RecurrentLayer):
    """Mamba's mixer: a gated `jax_ext.selective_scan` of a short convolution, between projections.

    It has no norm and no residual connection. The parts are `in_proj`, `conv`, `x_proj`, `dt_proj`
    and `out_proj`, and the scan's own parameters are `dt_bias`, `a_log` and `d`. By default, all
    start as the authors' do.

    The carry is `(convolution's, scan's)`: the last `conv_width - 1` inputs of the convolution, or
    `None` if there are none, and the states `[..., expand·features, state_size]`.

    Args:
        features: The number of inputs and outputs.
        state_size: The states of each inner channel, from 1 to 256.
        conv_width: How many steps the convolution sees.
        expand: The inner channels for each feature.
        dt_rank: The rank of the step sizes' projection. By default, `ceil(features / 16)`.
        use_bias: Whether `in_proj` and `out_proj` have a bias.
        use_conv_bias: Whether the convolution has one.
        kernel_init: Initialises the projections and the filter: uniform within `1 / √fan_in`.
        bias_init: Initialises the projections' biases.
        conv_bias_init: Initialises the convolution's. `None` is uniform within `1 / √conv_width`.
        dt_bias_init: Initialises `dt_bias`. Its softplus is log-uniform in [0.001, 0.1].
        a_log_init: Initialises `a_log`, so that `a = -exp(a_log)` is -1, ..., `-state_size`.
        d_init: Initialises `d`.
        precision, dtype, param_dtype: As for `flax.nnx.Linear`. The scan's own parameters are
            float32 or wider, whatever `param_dtype` is.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        features: int,
        *,
        state_size: int = 16,
        conv_width: int = 4,
        expand: int = 2,
        dt_rank: int | None = None,
        use_bias: bool = False,
        use_conv_bias: bool = True,
        kernel_init: Initializer = _AS_IN_TORCH,
        bias_init: Initializer = nnx.initializers.zeros,
        conv_bias_init: Initializer | None = None,
        dt_bias_init: Initializer = _step_size_logits,
        a_log_init: Initializer = _logs_of_counts,
        d_init: Initializer = nnx.initializers.ones,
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
        self.in_features = self.features = checks.size("features", features, least=1)
        super().__init__(
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            implementation=implementation,
        )
        self.state_size = checks.size("state_size", state_size, least=1, most=MAX_STATES)
        self.conv_width = checks.size("conv_width", conv_width, least=1, most=MAX_TAPS)
        self.expand = checks.size("expand", expand, least=1)
        dt_rank = math.ceil(features / 16) if dt_rank is None else dt_rank
        self.dt_rank = checks.size("dt_rank", dt_rank, least=1)
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        inner, use_bias = expand * features, checks.flag("use_bias", use_bias)
        conv_bias_init = _within(conv_width**-0.5) if conv_bias_init is None else conv_bias_init
        own = {"dt_bias_init": dt_bias_init, "a_log_init": a_log_init, "d_init": d_init}
        check_sources(
            rngs, kernel_init=kernel_init, bias_init=bias_init, conv_bias_init=conv_bias_init, **own
        )
        shared: dict[str, Any] = {"kernel_init": kernel_init, "param_dtype": param_dtype}
        shared |= {"dtype": dtype, "rngs": rngs}

        def project(inputs: int, outputs: int, *, use_bias: bool) -> Projection:
            return Projection(
                inputs,
                outputs,
                use_bias=use_bias,
                bias_init=bias_init,
                precision=precision,
                **shared,
            )

        self.in_proj = project(features, 2 * inner, use_bias=use_bias)
        self.conv = CausalConv(
            inner,
            conv_width,
            activation="silu",
            use_bias=checks.flag("use_conv_bias", use_conv_bias),
            bias_init=conv_bias_init,
            implementation=implementation,
            **shared,
        )
        self.x_proj = project(inner, dt_rank + 2 * state_size, use_bias=False)
        self.dt_proj = project(dt_rank, inner, use_bias=False)
        self.out_proj = project(inner, features, use_bias=use_bias)

        # In 16 bits, an optimiser's small updates to these would be lost.
        wide = carry_dtype(self.in_proj.kernel[...], None)
        self.dt_bias = nnx.Param(dt_bias_init(rngs.params(), (inner,), wide))
        self.a_log = nnx.Param(a_log_init(rngs.params(), (inner, state_size), wide))
        self.d = nnx.Param(d_init(rngs.params(), (inner,), wide))

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> tuple[Array | None, Array]:
        check_features("input_shape", input_shape, self.features)
        inner = (*input_shape[:-1], self.conv.features)
        states = jnp.zeros((*inner, self.state_size), carry_dtype(self.a_log[...], self.dtype))
        return self.conv.initialize_carry(inner), states

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[tuple[Array | None, Array], Array]:
        window, states = parts_of(options.pop("initial_carry"), 2, "(convolution's, scan's)")
        x, z = jnp.split(self.in_proj(without_padding(inputs, sequences)), 2, -1)
        window, x = self.conv(
            x, initial_carry=window, return_carry=True, keep_order=True, **options
        )
        low_rank, b, c = jnp.split(
            self.x_proj(x), [self.dt_rank, self.dt_rank + self.state_size], -1
        )
        states, y = selective_scan(
            x,
            self.dt_proj(low_rank),
            -jnp.exp(self.a_log[...]),
            b,
            c,
            self.d[...],
            z=z,
            delta_bias=self.dt_bias[...],
            delta_softplus=True,
            initial_carry=states,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
        outputs = self.out_proj(y)
        # A bias would show in the padding.
        has_bias = self.out_proj.bias is not None
        return (window, states), without_padding(outputs, sequences) if has_bias else outputs
