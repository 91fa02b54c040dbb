"""IndRNN layers."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array, lax

from jax_ext._cells.indrnn import ACTIVATIONS, Activation, indrnn
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import in_dtype, without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._recurrent import RecurrentLayer, carry_dtype
from jax_ext.nnx._zoneout import Zoneout


class IndRNNRecurrence(RecurrentLayer):
    """The recurrence `h' = act(x + u·h)` alone, to follow any layer. Its one parameter is `u`.

    Args:
        features: The number of channels.
        activation: `"relu"` or `"tanh"`.
        zoneout: The probability that a channel keeps its old state at a step.
        max_abs: Clips `u` to `[-max_abs, max_abs]` on use. The gradient passes straight through.
        grad_clip: As for `jax_ext.indrnn`.
        dtype: The dtype of inputs and outputs. By default the inputs keep theirs.
        param_dtype: The dtype of `u`.
        recurrent_init: Initialises `u`. By default U(0, `max_abs`), or U(0, 1) without `max_abs`.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream, and the `dropout` stream if there is zoneout.
    """

    def __init__(
        self,
        features: int,
        *,
        activation: Activation = "relu",
        zoneout: float = 0.0,
        max_abs: float | None = None,
        grad_clip: float | None = None,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        recurrent_init: Initializer | None = None,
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
        self.features = features
        self.activation = activation
        self.max_abs = checks.bound("max_abs", max_abs)
        self.grad_clip = checks.bound("grad_clip", grad_clip)
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        if recurrent_init is None:
            recurrent_init = nnx.initializers.uniform(self.max_abs or 1.0)
        check_sources(rngs, recurrent_init=recurrent_init)
        self.u = nnx.Param(recurrent_init(rngs.params(), (features,), param_dtype))
        self.zoneout = Zoneout(zoneout, rngs=rngs)

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Array:
        return self._zero_state(input_shape, self.features, self.u, self.dtype)

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Array, Array]:
        x = in_dtype(inputs, self.dtype)
        return self._recur(x, None, noise, **options)

    def _recur(
        self, x: Array, bias: Array | None, noise: Noise, **options: Any
    ) -> tuple[Array, Array]:
        u = self.u[...]
        if self.max_abs is not None:
            u = u.astype(carry_dtype(u, None))  # In 16 bits, a bound near 1 could round far up.
            fixed = lax.stop_gradient(u)
            u = jnp.clip(fixed, -self.max_abs, self.max_abs) + (u - fixed)
        mask = self.zoneout(x, self.features, noise)
        return indrnn(
            x,
            u,
            bias,
            activation=self.activation,
            zoneout_mask=mask,
            grad_clip=self.grad_clip,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )


class IndRNN(IndRNNRecurrence):
    """`h' = act(x·kernel + u·h + bias)`. Its parameters are `projection.kernel`, `bias` and `u`.

    Args:
        in_features: The number of input channels.
        hidden_features: The number of output channels.
        use_bias: Whether to add a bias, which the recurrence's kernel does at no cost.
        kernel_init: Initialises the projection, `[in_features, hidden_features]`.
        bias_init: Initialises the bias.
        precision: The projection's precision, as for `flax.nnx.Linear`.
        dtype: The dtype of the projection and the outputs. By default, as in Flax, it is promoted
            from the inputs and the kernel.
        **options: The other keywords of `IndRNNRecurrence`.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        use_bias: bool = True,
        kernel_init: Initializer = nnx.initializers.lecun_normal(),  # noqa: B008
        bias_init: Initializer = nnx.initializers.zeros,
        precision: PrecisionLike = None,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        check_sources(rngs, kernel_init=kernel_init, bias_init=bias_init)
        self.hidden_features = checks.size("hidden_features", hidden_features)
        super().__init__(
            hidden_features, dtype=dtype, param_dtype=param_dtype, rngs=rngs, **options
        )
        self.in_features = checks.size("in_features", in_features)
        self.projection = nnx.Linear(
            in_features,
            hidden_features,
            use_bias=False,
            kernel_init=kernel_init,
            precision=precision,
            dtype=checks.float_dtype("dtype", dtype),
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.bias = (
            nnx.Param(bias_init(rngs.params(), (hidden_features,), param_dtype))
            if checks.flag("use_bias", use_bias)
            else nnx.data(None)
        )

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Array, Array]:
        x = in_dtype(self.projection(without_padding(inputs, sequences)), self.dtype)
        return self._recur(x, None if self.bias is None else self.bias[...], noise, **options)
