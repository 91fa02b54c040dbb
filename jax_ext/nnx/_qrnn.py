"""QRNN layers."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from jax_ext._cells.qrnn import qrnn_pool
from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import data_dtype, state_dtype
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import check_features, without_padding
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._projection import Projection
from jax_ext.nnx._recurrent import RecurrentLayer, parts_of
from jax_ext.nnx._window import windows
from jax_ext.nnx._zoneout import Zoneout

Carry = tuple[Array, Array | None]


class QRNNLayer(RecurrentLayer):
    """Projects `[x_t, x_{t-1}, …]` to gates, and pools them with `jax_ext.qrnn_pool`.

    The carry is `(c, previous)`. `previous` holds the last `window - 1` inputs, oldest first, as
    `[..., window - 1, in_features]`, and is `None` for a window of 1. Either may be passed as
    `None`, for zeros. The window never reaches into padding or another segment.

    The parameters are `projection.kernel`, `[window·in_features, k·hidden_features]`, and
    `projection.bias`, where k is 3 with the output gate and 2 without.

    Args:
        in_features: The number of input channels.
        hidden_features: The number of output channels.
        window: How many inputs each step sees, its own included.
        output_gate: Whether a gate scales the output (fo-pooling), or not (f-pooling).
        zoneout: The probability that a channel keeps its old state at a step.
        use_bias, kernel_init, bias_init, precision, dtype, param_dtype: The projection's options,
            as for `flax.nnx.Linear`.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream, and the `dropout` stream if there is zoneout.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        window: int = 1,
        output_gate: bool = True,
        zoneout: float = 0.0,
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
        self.window = checks.size("window", window, least=1)
        self.output_gate = checks.flag("output_gate", output_gate)
        self.projection = Projection(
            window * in_features,
            (2 + self.output_gate) * hidden_features,
            use_bias=checks.flag("use_bias", use_bias),
            kernel_init=kernel_init,
            bias_init=bias_init,
            precision=precision,
            dtype=checks.float_dtype("dtype", dtype),
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.zoneout = Zoneout(zoneout, rngs=rngs)

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Carry:
        return self._storable(*self._zeros(input_shape))

    def _storable(self, c: Array, previous: Array) -> Carry:
        """Orbax cannot save an empty array."""
        return c, previous if self.window > 1 else None

    def _zeros(self, input_shape: Shape) -> tuple[Array, Array]:
        kernel, dtype = self.projection.kernel, self.projection.dtype
        c = self._zero_state(input_shape, self.hidden_features, kernel, dtype)
        return c, jnp.zeros((*input_shape[:-1], self.window - 1, self.in_features), c.dtype)

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Carry, Array]:
        c, previous = parts_of(options.pop("initial_carry"), 2, "a pair (c, previous)")
        zero_c, zeros = self._zeros(sequences.carry_shape)
        if previous is not None:
            name = "initial_carry[1]"
            previous = checks.real_array(name, previous)
            sequences.check_carry(name, previous, zeros.shape[-2:], "window - 1, in_features")
        inputs = without_padding(inputs.astype(data_dtype(inputs)), sequences)
        earlier = zeros if previous is None else jnp.broadcast_to(previous, zeros.shape)
        earlier = earlier.astype(state_dtype(zeros, earlier, inputs))

        previous, window = windows(inputs, earlier, sequences)
        gates = self.projection(window)
        mask = self.zoneout(gates, self.hidden_features, noise)
        c, outputs = qrnn_pool(
            gates,
            output_gate=self.output_gate,
            zoneout_mask=mask,
            initial_carry=c,
            return_carry=True,
            implementation=self.implementation,
            **options,
        )
        return self._storable(c.astype(state_dtype(c, zero_c)), previous), outputs


class QRNN(RecurrentLayer):
    """A stack of `QRNNLayer`s, in `layers`, and for two directions another in `backward_layers`.

    The carry is a tuple with one entry a layer, or `(forward, backward)` of those. Any entry may
    be passed as `None`.

    Args:
        in_features: The number of input channels.
        hidden_features: The number of channels in each layer.
        num_layers: The number of layers in a stack.
        window: Every layer's window. `None` is 2 in the first layer and 1 after.
        dropout: The dropout rate between layers. The top layer's outputs get none.
        bidirectional: Whether a second stack reads each sequence from its end. The two meet only
            at the top, which has `2·hidden_features` channels. Both are in the order of the inputs,
            unless `reverse` flips them.
        time_major, return_carry, reverse, keep_order: Defaults for a call, as in `flax.nnx.RNN`.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream, and the `dropout` stream if there is dropout or zoneout.
        **options: The other keywords of `QRNNLayer`, for every layer.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        num_layers: int = 1,
        window: int | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        implementation: Implementation = None,
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        self.in_features = in_features
        super().__init__(
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            implementation=implementation,
        )
        self.hidden_features = hidden_features
        self.num_layers = checks.size("num_layers", num_layers, least=1)
        self.bidirectional = checks.flag("bidirectional", bidirectional)

        def layer(depth: int) -> QRNNLayer:
            return QRNNLayer(
                hidden_features if depth else in_features,
                hidden_features,
                window=(1 if depth else 2) if window is None else window,
                implementation=implementation,
                rngs=rngs,
                **options,
            )

        self.layers = nnx.List([layer(depth) for depth in range(num_layers)])
        backward_depths = range(num_layers if self.bidirectional else 0)
        self.backward_layers = nnx.List([layer(depth) for depth in backward_depths])
        rate = checks.probability("dropout", dropout)
        self.dropout = nnx.Dropout(rate, rngs=rngs if rate else None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "implementation" and hasattr(self, "backward_layers"):
            checks.implementation(value)
            for layer in (*self.layers, *self.backward_layers):
                layer.implementation = value
        super().__setattr__(name, value)

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Any:
        check_features("input_shape", input_shape, self.in_features)
        forward, backward = (
            tuple(layer.initialize_carry((*input_shape[:-1], layer.in_features)) for layer in stack)
            for stack in (self.layers, self.backward_layers)
        )
        return (forward, backward) if self.bidirectional else forward

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Any, Array]:
        start = options.pop("initial_carry")
        if not self.bidirectional:
            return self._run_stack(self.layers, inputs, start, noise, options)
        starts = parts_of(start, 2, "a pair (forward, backward)")
        forward_carry, forward = self._run_stack(self.layers, inputs, starts[0], noise, options)
        options["reverse"] = not options["reverse"]
        backward_carry, backward = self._run_stack(
            self.backward_layers, inputs, starts[1], noise, options
        )
        return (forward_carry, backward_carry), jnp.concatenate([forward, backward], axis=-1)

    def _looks_ahead(self) -> bool:
        return self.bidirectional

    def _run_stack(
        self,
        layers: Sequence[QRNNLayer],
        x: Array,
        start: Any,
        noise: Noise,
        options: dict[str, Any],
    ) -> tuple[tuple[Carry, ...], Array]:
        starts = parts_of(start, len(layers), f"a tuple with {len(layers)} entries, one a layer")
        carries: list[Carry] = []
        options = options | {"deterministic": noise.deterministic, "rngs": noise.rngs}
        for layer, layer_start in zip(layers, starts, strict=True):
            self._refuse_to_overrule(layer, options)
            if carries and (key := noise.key_for("dropout", self.dropout)) is not None:
                x = self.dropout(x, deterministic=False, rngs=key)
            carry, x = layer(
                x, initial_carry=layer_start, return_carry=True, keep_order=True, **options
            )
            carries.append(carry)
        return tuple(carries), x

    def _refuse_to_overrule(self, layer: QRNNLayer, options: dict[str, Any]) -> None:
        """A layer that the user has put in may have been built for another layout or direction."""
        for name in ("time_major", "reverse"):
            if getattr(layer, name) and not (getattr(self, name) or options[name]):
                raise ValueError(
                    f"a layer of this QRNN has {name}=True, but the stack runs all of its layers "
                    f"one way, and has {name}=False"
                )
