"""Both passes in plain JAX, with the kernels' operands and results."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jax_ext._cells.driver.spec import ScanSpec
from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays, cotangent
from jax_ext._sequence.steps import StepFlag, predecessors


def run(spec: ScanSpec, operands: Arrays) -> Arrays:
    shape = spec.output_shape(operands)
    results = (_backward if spec.backward else _forward)(spec, operands, shape)
    return spec.as_results(results)


def slopes(spec: ScanSpec, operands: Arrays) -> Array:
    """Each state's derivative in the one before. Only affine cells have them in a forward pass."""
    shape = spec.output_shape(operands)
    steps = {
        name: x if name == "flags" else x.astype(spec.state_dtype) for name, x in operands.items()
    }
    zeros = jnp.zeros(shape, spec.state_dtype)
    previous = _previous_states(spec, operands, shape) if spec.backward else zeros
    slope, _ = spec.cell.pull_back(steps, previous, steps.get("states", zeros), zeros + 1, zeros)
    return _unless(steps, StepFlag.PADDING, _unless(steps, StepFlag.FROM_NOTHING, slope), 1)


def _forward(spec: ScanSpec, operands: Arrays, shape: Shape) -> Arrays:
    def advance(state: Array, step: Arrays) -> tuple[Array, Arrays]:
        previous = _unless(step, StepFlag.FROM_NOTHING, _unless(step, StepFlag.PADDING, state))
        state, output = spec.cell.advance(step, previous)
        return state, {"output": output, "states": state}

    carry, results = _sweep(spec, advance, operands, "initial_carry", shape, spec.reverse)
    return {**results, "final_carry": carry}


def _backward(spec: ScanSpec, operands: Arrays, shape: Shape) -> Arrays:
    def pull_back(d_state: Array, step: Arrays) -> tuple[Array, Arrays]:
        d_previous, gradients = spec.cell.pull_back(
            step,
            step["previous"],
            step["states"],
            _unless(step, StepFlag.PADDING, d_state),
            step["d_output"],
        )
        named = {cotangent(name): gradient for name, gradient in gradients.items()}
        return _unless(step, StepFlag.FROM_NOTHING, d_previous), named

    operands = {**operands, "previous": _previous_states(spec, operands, shape)}
    d_carry, results = _sweep(spec, pull_back, operands, "d_final_carry", shape, not spec.reverse)
    for name in filter(spec.is_param_gradient, spec.results):
        summed = set(range(len(shape))) - spec.axes_of(name, len(shape))
        results[name] = results[name].sum(tuple(summed), keepdims=True)
    return {**results, "d_initial_carry": d_carry}


def _previous_states(spec: ScanSpec, operands: Arrays, shape: Shape) -> Array:
    states = jnp.broadcast_to(operands["states"].astype(spec.state_dtype), shape)
    start, flags = operands.get("initial_carry"), operands.get("flags")
    return predecessors(states, start, flags, spec.time_axis, spec.reverse)


def _sweep(
    spec: ScanSpec,
    body: Callable[[Array, Arrays], tuple[Array, Arrays]],
    operands: Arrays,
    start: str,
    shape: Shape,
    reverse: bool,
) -> tuple[Array, Arrays]:
    """Scans `body` from the operand called `start`, and keeps padding from having any effect."""
    axis = spec.time_axis
    if "mask" in operands and operands["mask"].dtype == bool:
        # XLA would turn a product with a bool into a select, which swallows NaNs.
        operands = {**operands, "mask": lax.optimization_barrier(operands["mask"].astype("uint8"))}
    per_step = {name: jnp.moveaxis(operand, axis, 0) for name, operand in operands.items()}
    fixed = {name: per_step.pop(name)[0] for name, x in [*per_step.items()] if x.shape[0] == 1}
    if not spec.backward:
        # Scanned, their gradients are summed as a tree. In the loop's carry, rounding would add up.
        for name in [
            n for n, x in fixed.items() if n != start and jnp.issubdtype(x.dtype, jnp.inexact)
        ]:
            value = fixed.pop(name).astype(spec.state_dtype)
            per_step[name] = jnp.broadcast_to(value, (shape[axis], *value.shape))

    def step_once(state: Array, sliced: Arrays) -> tuple[Array, Arrays]:
        step = {**fixed, **sliced}
        for name in step.keys() - {"flags"}:
            # Selected away before any arithmetic, or a NaN in it would reach the gradients.
            step[name] = _unless(step, StepFlag.PADDING, step[name].astype(spec.state_dtype))
        next_state, results = body(state, step)
        results = {name: _unless(step, StepFlag.PADDING, value) for name, value in results.items()}
        return _unless(step, StepFlag.PADDING, next_state, state), results

    # Under `shard_map`, this varies as all the operands do.
    zeros = jnp.zeros_like(
        operands["states" if spec.backward else spec.cell.inputs[0]], spec.state_dtype, shape=()
    )
    state = jnp.broadcast_to(fixed.get(start, zeros), shape[:axis] + shape[axis + 1 :])
    length = None if per_step else 1  # A symbolic length cannot be passed.
    state, results = lax.scan(step_once, state, per_step, length=length, reverse=reverse)
    results = {name: jnp.moveaxis(value, 0, axis) for name, value in results.items()}
    return jnp.expand_dims(state, axis), results


def _unless(step: Arrays, flag: StepFlag, value: Array, otherwise: Array | int = 0) -> Array:
    if "flags" not in step:
        return value
    return jnp.where(flag.marks(step["flags"]), otherwise, value)
