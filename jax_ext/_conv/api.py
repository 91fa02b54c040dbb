"""Row convolution, and causal depthwise convolution."""

from typing import Any, Literal, Unpack

from jax import Array
from jax.typing import ArrayLike

from jax_ext._conv.op import convolve
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._native import MAX_TAPS
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.signature import SequenceOptions, of_sequences, sequence_op

Activation = Literal["silu"] | None
ACTIVATIONS = (None, "silu")


def row_conv(
    x: ArrayLike,
    w: ArrayLike,
    *,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    time_major: bool = False,
    implementation: Implementation = None,
) -> Array:
    """Looks ahead in time, for each channel on its own: `y[t] = Σ_j w[j]·x[t + j]`.

    Taps that fall outside the step's own segment read 0. The keywords are as for `jax_ext.indrnn`.
    To stream it, run `causal_conv(x, w)`, drop the first W - 1 outputs and end with W - 1 zeros.

    Args:
        x: The inputs, `[..., T, D]`.
        w: The filter, `[W, D]`, with W from 1 to 1024. Tap 0 reads the current step, so a lookahead
            of n steps takes n + 1 taps.

    Returns:
        The outputs, with the shape and dtype of `x`.

    Example:
        >>> x, ids = jnp.arange(1.0, 6.0)[:, None], jnp.array([0, 0, 1, 1, 1])
        >>> row_conv(x, jnp.ones((3, 1)), segment_ids=ids)[:, 0].tolist()
        [3.0, 2.0, 12.0, 9.0, 5.0]
    """
    options = {"seq_lengths": seq_lengths, "segment_ids": segment_ids, "time_major": time_major}
    checks.implementation(implementation)
    x, w, sequences = _checked(x, w, reverse=True, **options)
    return convolve(x, w, None, sequences, newest_first=True, implementation=implementation)


@sequence_op
def causal_conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = None,
    **options: Unpack[SequenceOptions[Array]],
) -> Array | tuple[Array, Array]:
    """Looks back in time, for each channel on its own: `y[t] = act(bias + Σ_j w[j]·x[t-(W-1)+j])`.

    Taps that fall outside the step's own segment read 0. The other keywords are the sequence
    options of `jax_ext.indrnn`, but for the carry's shape.

    Args:
        x: The inputs, `[..., T, D]`.
        w: The filter, `[W, D]`, with W from 1 to 1024. The last tap reads the current step.
        bias: `[D]`, or `None`.
        activation: `"silu"`, or `None` for the identity.
        initial_carry: The W - 1 inputs before the first valid step, oldest first. It broadcasts to
            `[..., W - 1, D]`, whatever the layout of `x`.

    Returns:
        The outputs, with the shape and dtype of `x`. With `return_carry`, `(carry, outputs)`. The
        carry is the last segment's last W - 1 inputs, in the outputs' dtype. A shorter segment is
        filled out from `initial_carry` if that fed it, and otherwise with zeros.

    Example:
        >>> x, w, carry = jnp.array([[4.0]]), jnp.ones((4, 1)), jnp.array([[1.0], [2.0], [3.0]])
        >>> carry, y = causal_conv(x, w, initial_carry=carry, return_carry=True)
        >>> carry[:, 0].tolist(), y[:, 0].tolist()
        ([2.0, 3.0, 4.0], [10.0])
    """
    x, w, sequences = _checked(x, w, **of_sequences(options))
    if bias is not None:
        bias = checks.real_array("bias", bias)
        checks.shape("bias", bias, x.shape[-1:], "one value for each channel of x")
    checks.choice("activation", activation, ACTIVATIONS)
    return convolve(
        x,
        w,
        bias,
        sequences,
        silu=activation == "silu",
        return_carry=options["return_carry"],
        implementation=options["implementation"],
    )


def _checked(x: ArrayLike, w: ArrayLike, **options: Any) -> tuple[Array, Array, Sequences]:
    x, w = checks.real_array("x", x), checks.real_array("w", w)
    if w.ndim != 2 or (x.ndim >= 2 and w.shape[1] != x.shape[-1]):
        raise ValueError(f"w must have shape [W, D] for x of shape {x.shape}, got {w.shape}")
    taps = w.shape[0]
    if not (isinstance(taps, int) and 1 <= taps <= MAX_TAPS):
        raise ValueError(f"w must have from 1 to {MAX_TAPS} taps on its first axis, got {taps}")
    return x, w, Sequences.checked("x", x.shape, carried_steps=taps - 1, **options)
