"""The independently recurrent neural network (Li et al., 2018)."""

from typing import Literal, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._sequence.signature import SequenceOptions, sequence_op

Activation = Literal["relu", "tanh"]
ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}


def _step(
    h: Array,
    x: Array,
    u: Array,
    activation: Activation,
    bias: Array | None = None,
    mask: Array | None = None,
) -> tuple[Array, Array]:
    new = ACTIVATIONS[activation](u * h + (x if bias is None else x + bias))
    if mask is not None:
        new = mask * new + (1 - mask) * h
    return new, new


_CELL = Recurrence(_step, data=("x",))


@sequence_op
def indrnn(
    x: ArrayLike,
    u: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = "relu",
    zoneout_mask: ArrayLike | None = None,
    grad_clip: float | None = None,
    **options: Unpack[SequenceOptions[Array]],
) -> Array | tuple[Array, Array]:
    """Runs `h' = m·act(x + u·h + bias) + (1 - m)·h` along time, for each channel on its own.

    Args:
        x: The projected input, `[..., T, D]`: any number of batch axes, time, channels.
        u: The recurrent weights, `[D]`.
        bias: `[D]`, or `None` for no bias.
        activation: `"relu"` or `"tanh"`. ReLU's derivative at 0 is 0.
        zoneout_mask: `m`: bools or floats that broadcast to the shape of `x`. 1 takes the new state
            and 0 keeps the old. A scalar `1 - p` is zoneout at inference. Floats get a gradient.
        grad_clip: A static number above 0. Clamps this call's finished gradient of every
            operand to `[-grad_clip, grad_clip]`. It does not act inside the sweep, and it rules
            out `jax.jvp`.
        initial_carry: The state before the first valid step, broadcast to `[..., D]`. `None` is 0.
        reset_carry: Bools `[...]`. Where true, the row runs as if `initial_carry` were `None`.
        return_carry: Whether to return the state after the last valid step too.
        seq_lengths: Integers `[...]`, clamped to `0..T`. Steps at or past the length are padding,
            which outputs 0, gets gradient 0 and changes nothing else.
        segment_ids: Integers `[..., T]`. A run of equal ids is a segment, and a negative id is
            padding. The first segment starts from `initial_carry`, and the others from 0.
        num_segments: A static S, for a carry for each id below it. Carries and `reset_carry` then
            have an axis of that size after the batch axes. Each segment starts from its own entry,
            and leaves its last state there.
        reverse: Whether to consume the last step first. Outputs stay in the order of `x`.
        time_major: Whether `x` is `[T, ..., D]` and `segment_ids` is `[T, ...]`.
        implementation: `"kernel"` runs our kernels or fails, and `"xla"` runs plain JAX. `None`
            takes the fastest: on CPU and CUDA, the kernels for all but the smallest calls.

    Returns:
        Each step's state, with the shape and dtype of `x` (float32 for integers). With
        `return_carry`, `(carry, outputs)`. The carry is `[..., D]` and, like the arithmetic,
        float32, or float64 if any operand is.

    Example:
        >>> indrnn(jnp.ones((3, 1)), jnp.array([0.5]))[:, 0].tolist()
        [1.0, 1.5, 1.75]
    """
    checks.choice("activation", activation, ACTIVATIONS)
    x = checks.real_array("x", x)
    sequences, operands = _CELL.sequences("x", x.shape, options), {"x": x}
    for name, value in ({"u": u} if bias is None else {"u": u, "bias": bias}).items():
        operands[name] = checks.real_array(name, value)
        checks.shape(name, operands[name], x.shape[-1:], "one value for each channel of x")
    if zoneout_mask is not None:
        operands["mask"] = checks.zoneout_mask(zoneout_mask, sequences.shape)
    return _CELL.set(activation=activation).run(operands, sequences, options, grad_clip)
