"""The selective scan of Mamba (Gu and Dao, 2023)."""

import dataclasses
from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._core.spec import Arrays
from jax_ext._native import MAX_STATES
from jax_ext._selective import op
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.signature import SequenceOptions, of_sequences, sequence_op


@sequence_op
def selective_scan(
    x: ArrayLike,
    delta: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    d: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    delta_bias: ArrayLike | None = None,
    delta_softplus: bool = False,
    **options: Unpack[SequenceOptions[Array]],
) -> Array | tuple[Array, Array]:
    """Runs Mamba's recurrence along time, with N states for each channel `i`:

        Δ = softplus(delta + delta_bias)
        h'[i, n] = exp(Δ[i]·a[i, n])·h[i, n] + Δ[i]·b[n]·x[i]
        y[i] = (Σ_n c[n]·h'[i, n] + d[i]·x[i])·silu(z[i])

    Each optional part is there only if it is asked for. The other keywords are the sequence options
    of `jax_ext.indrnn`, but for the carry's shape.

    Args:
        x: The inputs, `[..., T, D]`.
        delta: The step sizes, `[..., T, D]`.
        a: The rates, `[D, N]`, with N from 1 to 256. States decay where they are negative.
        b: How inputs enter the states, `[..., T, N]`. With `[..., T, G, N]`, each of G equal groups
            of neighbouring channels has its own.
        c: How states are read. It has either of those shapes too.
        d: The inputs' direct weights in the outputs, `[D]`.
        z: The outputs' gate, `[..., T, D]`.
        delta_bias: `[D]`.
        delta_softplus: Whether Δ goes through a softplus.
        initial_carry: The states before the first valid step. It broadcasts to `[..., D, N]`,
            whatever the layout of `x`, or with `num_segments` to `[..., S, D, N]`.

    Returns:
        The outputs, `[..., T, D]`, with the promoted dtype of `x`, `delta`, `b`, `c` and `z`.
        With `return_carry`, `(carry, outputs)`. The carry is float32 or wider.

    Example:
        >>> x, ones = jnp.array([[1.0], [2.0]]), jnp.ones((2, 2))
        >>> a, b = jnp.log(jnp.array([[0.5, 0.25]])), ones * jnp.array([[3.0, 5.0]])
        >>> carry, y = selective_scan(x, ones[:, :1], a, b, ones, return_carry=True)
        >>> [round(each, 3) for each in y[:, 0].tolist() + carry[0].tolist()]
        [8.0, 18.75, 7.5, 11.25]
    """
    required = {"x": x, "delta": delta, "a": a, "b": b, "c": c}
    optional = {"d": d, "z": z, "delta_bias": delta_bias}
    given = required | {name: value for name, value in optional.items() if value is not None}
    operands = {name: checks.real_array(name, value) for name, value in given.items()}
    own = of_sequences(options)
    carry = own.pop("initial_carry")
    sequences = Sequences.checked("x", operands["x"].shape, **own)
    _check_shapes(operands)
    if carry is not None:
        carry = checks.real_array("initial_carry", carry)
        sequences.check_carry("initial_carry", carry, operands["a"].shape, "D, N")
    return op.run(
        operands,
        dataclasses.replace(sequences, initial_carry=carry),
        softplus=checks.flag("delta_softplus", delta_softplus),
        return_carry=options["return_carry"],
        implementation=options["implementation"],
    )


def _check_shapes(operands: Arrays) -> None:
    shape, a = operands["x"].shape, operands["a"]
    *steps, channels = shape
    for name, operand in operands.items():
        if name in ("delta", "z"):
            checks.shape(name, operand, shape, "that of x")
        elif name in ("d", "delta_bias"):
            checks.shape(name, operand, (channels,), "one value for each channel of x")
    if a.ndim != 2 or a.shape[0] != channels:
        raise ValueError(
            f"a must have shape [D, N], got {a.shape}. D is {channels}: "
            f"x has shape {shape}, and its channels come last"
        )
    states = a.shape[1]
    if not (isinstance(states, int) and 1 <= states <= MAX_STATES):
        raise ValueError(f"a must have 1 to {MAX_STATES} states on its last axis, got {states}")
    for name in ("b", "c"):
        own = operands[name].shape
        groups = own[-2:-1] if len(own) == len(shape) + 1 else ()
        if own != (*steps, *groups, states):
            raise ValueError(
                f"{name} must have shape {(*steps, states)}, or a number of groups before its last "
                f"axis, for x of shape {shape} and a of shape {a.shape}, got {own}"
            )
        if any(count == 0 or channels % count != 0 for count in groups):
            raise ValueError(
                f"{name} has {groups[0]} groups, which must divide {channels} channels"
            )
