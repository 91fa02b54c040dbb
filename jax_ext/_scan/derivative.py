"""Links the forward kernel to the backward one."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jax_ext._checks import Shape
from jax_ext._scan import primitive
from jax_ext._scan.cell import Arrays, Pass, cotangent

Shapes = tuple[tuple[str, Shape], ...]
Residuals = tuple[Arrays, dict[str, None]]
"""The backward pass's operands, and (as keys, so that they are static) the gradients wanted."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(spec: Pass, shapes: Shapes, operands: Arrays) -> Arrays:
    return primitive.bind(spec, operands)


def run(spec: Pass, operands: Arrays) -> Arrays:
    """Runs a forward pass on the kernels, differentiably."""
    return _run(spec, tuple((name, x.shape) for name, x in operands.items()), operands)


def _forward(spec: Pass, shapes: Shapes, given: dict[str, Any]) -> tuple[Arrays, Residuals]:
    operands = {name: operand.value for name, operand in given.items()}
    cell = spec.cell
    saves_apart = not cell.output_is_state or spec.result_dtype("states") != spec.data_dtype
    results = primitive.bind(
        dataclasses.replace(spec, results=(*spec.results, "states")) if saves_apart else spec,
        operands,
    )
    saved = {
        name: operand
        for name, operand in operands.items()
        if name in cell.backward_inputs or name not in cell.inputs
    }
    saved["states"] = results.pop("states") if saves_apart else results["output"]
    optional = [name for name in (*cell.params, "initial_carry") if name in given]
    wanted = [*cell.inputs, *(name for name in optional if given[name].perturbed)]
    return results, (saved, dict.fromkeys(wanted))


def _backward(
    spec: Pass, shapes: Shapes, residuals: Residuals, cotangents: dict[str, Any]
) -> tuple[dict[str, Any]]:
    saved, wanted = residuals
    operands = saved | {
        cotangent(name): value
        for name, value in cotangents.items()
        if not isinstance(value, SymbolicZero)
    }
    if "d_output" not in operands:
        states = saved["states"]
        one_step = (1,) * (states.ndim - 1) + states.shape[-1:]
        operands["d_output"] = jnp.zeros(one_step, spec.data_dtype)
    spec = dataclasses.replace(spec, backward=True, results=tuple(map(cotangent, wanted)))
    gradients = primitive.bind(spec, operands)
    return ({name: _sum_to(gradients.get(cotangent(name)), shape, spec) for name, shape in shapes},)


def _sum_to(gradient: Array | None, shape: Shape, spec: Pass) -> Array | None:
    """Sums an input's gradient over the axes along which the input broadcasts."""
    if gradient is None or gradient.shape == shape:
        return gradient
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return gradient.astype(spec.state_dtype).sum(axes, keepdims=True).astype(gradient.dtype)


_run.defvjp(_forward, _backward, symbolic_zeros=True)
