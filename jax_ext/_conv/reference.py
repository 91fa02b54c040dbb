"""Both passes in plain JAX, with the kernels' operands and results."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ext._conv.spec import MAX_UNROLLED_TAPS, ConvSpec
from jax_ext._core.roles import cotangent
from jax_ext._core.spec import Arrays
from jax_ext._core.tables import looked_up
from jax_ext._sequence.steps import StepFlag, positions_along


def run(spec: ConvSpec, operands: Arrays) -> Arrays:
    results = (_backward if spec.backward else _forward)(spec, operands)
    return spec.as_results(results)


def _forward(spec: ConvSpec, operands: Arrays) -> Arrays:
    z = _pre_activation(spec, operands)
    return {"output": jax.nn.silu(z), "slopes": silu_slope(z)} if spec.silu else {"output": z}


def _backward(spec: ConvSpec, operands: Arrays) -> Arrays:
    shape = spec.output_shape(operands)
    d_output = jnp.broadcast_to(operands["d_output"].astype(spec.state_dtype), shape)
    # Without x, no gradient that is wanted depends on it.
    operands = {"x": jnp.zeros_like(d_output), **operands}
    moving = spec.moving_operands(operands)
    z, pull_back = jax.vjp(
        lambda moved: jnp.broadcast_to(_pre_activation(spec, operands | moved), shape), moving
    )
    if spec.silu:
        slopes = operands["slopes"] if "slopes" in operands else silu_slope(z)
        d_output = _without_padding(d_output, operands) * slopes.astype(spec.state_dtype)
    return {cotangent(name): gradient for name, gradient in pull_back(d_output)[0].items()}


def silu_slope(z: Array) -> Array:
    gate = jax.nn.sigmoid(z)
    return gate * (1 + z * (1 - gate))


def _without_padding(values: Array, operands: Arrays) -> Array:
    if "flags" not in operands:
        return values
    return jnp.where(StepFlag.PADDING.marks(operands["flags"]), 0, values)


def _pre_activation(spec: ConvSpec, operands: Arrays) -> Array:
    axis = spec.time_axis

    def in_order(values: Array) -> Array:
        return jnp.flip(values, axis) if spec.reverse else values

    x = in_order(operands["x"])
    history = _history(spec, x, operands).astype(spec.state_dtype)
    w = jnp.flip(operands["w"], axis) if spec.newest_first else operands["w"]
    reach = _reach(spec, in_order(operands["flags"]), operands) if "flags" in operands else None

    def term(tap: int | Array) -> Array:
        seen = lax.dynamic_slice_in_dim(history, tap, x.shape[axis], axis)
        if reach is not None:
            # A select, since a product with 0 would let a NaN across the boundary.
            seen = jnp.where(spec.taps - tap <= reach, seen, 0)
        return seen * lax.dynamic_index_in_dim(w, tap, axis)

    if spec.taps <= MAX_UNROLLED_TAPS:
        z = sum(map(term, range(1, spec.taps)), term(0))
    else:
        # Or the gradient would keep a shifted copy of x for each tap.
        term = jax.checkpoint(term, prevent_cse=False)
        z = lax.fori_loop(1, spec.taps, lambda tap, z: z + term(tap), term(0))
    z = in_order(z + operands.get("bias", 0))
    if "starts" in operands:
        z += looked_up(operands["starts"], operands["entries"], axis)
    return _without_padding(z, operands)


def _history(spec: ConvSpec, x: Array, operands: Arrays) -> Array:
    """W - 1 more steps and then x, with the carry laid just before each row's first valid step."""
    axis, slots = spec.time_axis, spec.taps - 1

    def padded(values: Array, before: int, after: int) -> Array:
        return jnp.pad(values, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)])

    history = padded(x, slots, 0)
    if "initial_carry" not in operands:
        return history
    carry = operands["initial_carry"].astype(x.dtype)
    slot = positions_along(history.shape, axis) - operands.get("first_step", 0)
    if "first_step" in operands:
        carry = jnp.take_along_axis(carry, slot, axis, mode="clip")
    else:
        carry = padded(carry, 0, x.shape[axis])
    return jnp.where((slot >= 0) & (slot < slots), carry, history)


def _reach(spec: ConvSpec, flags: Array, operands: Arrays) -> Array:
    """How many steps of its segment, or of the carry, each step can see. Padding sees none."""
    positions = positions_along(flags.shape, spec.time_axis)
    starts = lax.cummax(jnp.where(StepFlag.CONTINUE.marks(flags), 0, positions), spec.time_axis)
    reach = positions - starts + 1
    if "first_step" in operands:
        reach = jnp.where(starts == operands["first_step"], spec.taps, reach)
    return jnp.where(StepFlag.PADDING.marks(flags), 0, reach)
