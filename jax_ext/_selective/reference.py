"""The selective scan's passes in plain JAX. They too keep states only at intervals."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ext._core.spec import Arrays
from jax_ext._core.tables import Mark, added_at, looked_up
from jax_ext._selective.spec import COUPLINGS, SelectiveSpec
from jax_ext._sequence.steps import StepFlag, positions_along
from jax_ext._sharding.operands import varying_axes, varying_over

_Carry = tuple[Array, list[Array]]
"""The states, and the table of ends if there is one."""


def run(spec: SelectiveSpec, operands: Arrays) -> Arrays:
    return spec.as_results((_backward if spec.backward else _forward)(spec, operands))


def step_sizes(spec: SelectiveSpec, operands: Arrays) -> Array:
    delta = operands["delta"].astype(spec.state_dtype) + operands.get("delta_bias", 0)
    if not spec.softplus:
        return delta
    # Nested derivatives can lose the rule of `jax.nn.softplus`, which leaves a kink at 0.
    is_positive = delta > 0
    excess = jnp.log1p(jnp.exp(jnp.where(is_positive, -delta, delta)))
    return jnp.where(is_positive, delta, 0) + excess


def _backward(spec: SelectiveSpec, operands: Arrays) -> Arrays:
    # Under `vmap`, only a cotangent may have been mapped.
    whole = {"x": jnp.broadcast_to(operands["x"], spec.output_shape(operands))}
    return spec.derived_from(functools.partial(_forward, spec), operands | whole)


def _forward(spec: SelectiveSpec, operands: Arrays) -> Arrays:
    axis, shape = spec.time_axis, spec.output_shape(operands)
    steps, interval = shape[axis], spec.cuts.interval
    zero = jnp.zeros((), spec.state_dtype)
    start = operands.get("initial_carry", zero)
    start = jnp.broadcast_to(start, spec.result_shape("final_carry", shape))
    if steps == 1 and "entries" not in operands:
        return _only_step(spec, start, operands)
    if not jax.export.is_symbolic_dim(steps):
        interval = min(max(steps, 1), interval)
    slices = (steps + interval - 1) // interval
    per_step = spec.with_steps(operands)
    if "flags" not in per_step and slices * interval != steps:
        one_row = [steps if other == axis else 1 for other in range(len(shape))]
        per_step["flags"] = jnp.full(one_row, StepFlag.CONTINUE, jnp.uint8)

    def in_slices(array: Array) -> Array:
        """What fills the last is padding."""
        array = jnp.moveaxis(jnp.flip(array, axis) if spec.reverse else array, axis, 0)
        filling = [(0, slices * interval - steps, 0), *[(0, 0, 0)] * (array.ndim - 1)]
        array = lax.pad(array, jnp.zeros((), array.dtype), filling)
        return jnp.expand_dims(array.reshape(slices, interval, *array.shape[1:]), 2 + axis)

    def joined(array: Array) -> Array:
        """From slices' values, each with several along the time axis."""
        array = jnp.moveaxis(array, 0, axis)
        count = array.shape[axis] * array.shape[axis + 1]
        return array.reshape(*shape[:axis], count, *shape[axis + 1 :])

    def advance(carry: _Carry, own: Arrays) -> tuple[_Carry, Array]:
        state, output = _step(spec, carry[0], operands | own, axis)
        return (state, [_with_end(spec, ends, state, own) for ends in carry[1]]), output

    @jax.checkpoint
    def take_slice(carry: _Carry, own: Arrays) -> tuple[_Carry, tuple[Array, Array]]:
        end, outputs = lax.scan(advance, carry, own)
        return end, (carry[0], jnp.moveaxis(outputs, 0, axis))

    tables = [jnp.broadcast_to(zero, spec.result_shape("ends", shape))] * ("entries" in operands)
    carry = varying_over(varying_axes(operands), (start, tables))
    sliced = jax.tree.map(in_slices, per_step)
    (final, tables), (starts, outputs) = lax.scan(take_slice, carry, sliced)
    output = lax.slice_in_dim(joined(outputs), 0, steps, axis=axis)
    results = {"output": jnp.flip(output, axis) if spec.reverse else output, "final_carry": final}
    results |= zip(["ends"], tables, strict=False)
    return results | ({"saved": joined(starts[1:])} if "saved" in spec.results else {})


def _only_step(spec: SelectiveSpec, start: Array, operands: Arrays) -> Arrays:
    """With states last, as in the carry. XLA then drops its transposes, and updates it in place."""
    axis = spec.time_axis
    turned = {n: jnp.moveaxis(x, axis, -2 if n in COUPLINGS else -1) for n, x in operands.items()}
    after, output = _step(spec, jnp.moveaxis(start, axis, -1), turned, -1)
    return {
        "output": jnp.expand_dims(output, axis),
        "final_carry": jnp.moveaxis(after, -1, axis),
        "saved": lax.slice_in_dim(start, 0, 0, axis=axis),
    }


def _step(spec: SelectiveSpec, state: Array, operands: Arrays, axis: int) -> tuple[Array, Array]:
    """The step's own operands have size 1 on the `axis` along which the states lie."""
    seen = state
    if (flag := operands.get("flags")) is not None:
        is_padding = StepFlag.PADDING.marks(flag)
        # Whatever padding holds, and whatever state passes through it, must reach no gradient.
        seen = jnp.where(is_padding | StepFlag.FROM_NOTHING.marks(flag), 0, state)
        if "starts" in operands:
            start = looked_up(operands["starts"], _slots(spec, operands), axis)
            seen = jnp.where(Mark.STARTS.marks(flag), start, seen)
        operands = {n: jnp.where(is_padding, 0, x) for n, x in operands.items() if n != "starts"}
    x, delta = operands["x"].astype(spec.state_dtype), step_sizes(spec, operands)
    b, c = (jnp.swapaxes(operands[name], axis, -1) for name in COUPLINGS)
    after = _decay(delta * operands["a"]) * seen + delta * x * b
    output = (c * after).sum(axis, keepdims=True)
    if "d" in operands:
        output += operands["d"] * x
    if "z" in operands:
        output *= jax.nn.silu(operands["z"].astype(spec.state_dtype))
    after = after if flag is None else jnp.where(is_padding, state, after)
    return after, output.squeeze(axis).astype(spec.data_dtype)


def _slots(spec: SelectiveSpec, operands: Arrays) -> Array:
    """Where a step's entry has its states."""
    entries = operands["entries"]
    states = positions_along((spec.states,) * entries.ndim, spec.time_axis)
    return entries * spec.states + states.astype(entries.dtype)


def _with_end(spec: SelectiveSpec, ends: Array, state: Array, operands: Arrays) -> Array:
    """It is only added to, so the gradient needs no copy of it."""
    slots = jnp.where(Mark.ENDS.marks(operands["flags"]), _slots(spec, operands), -1)
    return added_at(ends, slots[..., 0], state, spec.time_axis)


def _decay(exponent: Array) -> Array:
    """A GPU's `exp` errs to one side, and near 1 that would add up over a state's whole memory."""
    if exponent.dtype != jnp.float32:
        return jnp.exp(exponent)
    is_small = abs(exponent) < 0.25
    small, series = jnp.where(is_small, exponent, 0), jnp.zeros((), exponent.dtype)
    for power in reversed(range(8)):
        series = series * small + 1 / math.factorial(power)
    return jnp.where(is_small, series, jnp.exp(exponent))
