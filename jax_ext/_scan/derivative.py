"""Links the forward kernel to the backward one."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jax_ext._scan import primitive
from jax_ext._scan.cell import Arrays, Pass, cotangent

Residuals = tuple[Arrays, dict[str, None]]
"""The backward pass's operands, and (as keys, so that they are static) the gradients wanted."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(spec: Pass, names: tuple[str, ...], operands: Arrays) -> Arrays:
    return primitive.bind(spec, operands)


def run(spec: Pass, operands: Arrays) -> Arrays:
    """Runs a forward pass on the kernels, differentiably."""
    return _run(spec, tuple(operands), operands)


def _forward(spec: Pass, names: tuple[str, ...], given: dict[str, Any]) -> tuple[Arrays, Residuals]:
    operands = {name: operand.value for name, operand in given.items()}
    cell = spec.cell
    # A step recomputed from a rounded state could land on the other side of a ReLU's kink.
    unrounded = cell.backward_reads_inputs and spec.data_dtype != spec.state_dtype
    results = primitive.bind(
        dataclasses.replace(spec, results=(*spec.results, "states")) if unrounded else spec,
        operands,
    )
    saved = {
        name: operand
        for name, operand in operands.items()
        if cell.backward_reads_inputs or name not in cell.inputs
    }
    saved["states"] = results.pop("states") if unrounded else results["output"]
    optional = [name for name in (*cell.params, "initial_carry") if name in given]
    wanted = [*cell.inputs, *(name for name in optional if given[name].perturbed)]
    return results, (saved, dict.fromkeys(wanted))


def _backward(
    spec: Pass, names: tuple[str, ...], residuals: Residuals, cotangents: dict[str, Any]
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
    return ({name: gradients.get(cotangent(name)) for name in names},)


_run.defvjp(_forward, _backward, symbolic_zeros=True)
