"""`lax.scan`, fused."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.typing import ArrayLike

from jax_ext._core.checks import Implementation
from jax_ext._scan import op
from jax_ext._scan.call import checked

Carry = TypeVar("Carry")
X = TypeVar("X")
Y = TypeVar("Y")


def scan(
    f: Callable[[Carry, X], tuple[Carry, Y]],
    init: Carry,
    xs: X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    initial_carry: Carry | None = None,
    reset_carry: ArrayLike | None = None,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    num_segments: int | None = None,
    time_major: bool = True,
    implementation: Implementation = None,
) -> tuple[Carry, Y]:
    """`jax.lax.scan` as one fused kernel for each pass, for a step that you write.

    The one rule is that the way from a state to the next is element-wise. The rest of `f` may be
    any JAX: what reads no state runs before the kernel, and what feeds only the outputs runs in it
    or after it. Gradients follow the step's own rules, such as a `custom_vjp`. A 16-bit state is
    computed and carried in float32. `jax_ext.explain` shows what becomes of a step.

    Lengths, ids, resets and `time_major=False` need rows. Each leaf of `xs` is then `[T, ..., D]`,
    with any D, and each leaf of the state and of a step's output starts with those batch axes.

    Args:
        f: From `(carry, x)` to `(carry, y)`. It may close over arrays, which get gradients.
        init: The state that a sequence starts from: a tree of arrays that broadcast together.
        xs: A tree of arrays with time on their first axis, or `None`.
        length: The number of steps, which is needed only without `xs`.
        reverse: Whether to consume the last step first. Outputs stay in the order of `xs`.
        unroll: As for `lax.scan`. It affects only plain JAX.
        initial_carry: What each row's first segment starts from, in place of `init`.
        reset_carry: Bools `[...]`. A row where it is true ignores `initial_carry`.
        seq_lengths: Integers `[...]`. Later steps are padding: their outputs are 0, and they have
            no effect on the carry or on any gradient.
        segment_ids: Integers `[T, ...]`, for packed rows. The state starts again from `init` where
            the id changes, and a negative id marks padding.
        num_segments: A static S, for a carry for each id below it. `initial_carry`, `reset_carry`
            and the returned carry then have an axis of that size after the batch axes.
        time_major: If false, time follows the batch axes in `xs`, `segment_ids` and the outputs.
        implementation: `"kernel"`, or `"xla"` for plain JAX, which runs any step. `None` takes the
            fastest: on the CPU and CUDA, the kernels for all but the smallest calls.

    Returns:
        `(carry, ys)`: the state after the last valid step, and the outputs of all steps.

    Raises:
        ValueError: If the step breaks the rule, has an effect, or has over 16 state values for each
            element or over 2,000 operations in the kernel.

    Example:
        >>> import jax.numpy as jnp
        >>> import jax_ext
        >>> def neuron(v, x):
        ...     v = 0.5 * v + x
        ...     spike = (v >= 1).astype(v.dtype)
        ...     return v - spike, spike
        >>> v, spikes = jax_ext.scan(neuron, jnp.zeros(2), jnp.full((3, 2), 0.75))
        >>> spikes[:, 0].tolist(), v.tolist()
        ([0.0, 1.0, 0.0], [0.8125, 0.8125])
    """
    call, operands = checked(
        f,
        init,
        xs,
        length,
        reverse,
        unroll,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        num_segments=num_segments,
        time_major=time_major,
        implementation=implementation,
    )
    results: Any = jax.tree.unflatten(call.tree, op.run(call, operands))
    return results
