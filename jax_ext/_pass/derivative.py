"""Links the forward kernel to the backward one."""

import dataclasses
import functools
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jax_ext._checks import Shape
from jax_ext._pass import primitive
from jax_ext._pass.spec import Arrays, Pass
from jax_ext._sharding import vary_together

Shapes = tuple[tuple[str, Shape], ...]
Residuals = tuple[Arrays, dict[str, None]]
"""The backward pass's operands, and (as keys, so that they are static) the gradients wanted."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(spec: Pass, shapes: Shapes, operands: Arrays) -> Arrays:
    return primitive.bind(spec, operands)


def run(spec: Pass, operands: Arrays) -> Arrays:
    """Runs a forward pass differentiably, on the kernels or in plain JAX."""
    operands = vary_together(operands)
    if spec.implementation == "xla":
        return spec.in_plain_jax(operands)
    return _run(spec, tuple((name, x.shape) for name, x in operands.items()), operands)


def _forward(spec: Pass, shapes: Shapes, given: dict[str, Any]) -> tuple[Arrays, Residuals]:
    operands = {name: operand.value for name, operand in given.items()}
    wanted = spec.gradients(tuple(name for name, operand in given.items() if operand.perturbed))
    saving = dataclasses.replace(spec, results=spec.results + spec.saved_results)
    results = primitive.bind(saving, operands)
    residuals = spec.residuals(operands, results, wanted), dict.fromkeys(wanted)
    return {name: results[name] for name in spec.results}, residuals


def _backward(
    spec: Pass, shapes: Shapes, residuals: Residuals, cotangents: dict[str, Any]
) -> tuple[dict[str, Any]]:
    saved, wanted = residuals
    given = {n: x for n, x in cotangents.items() if not isinstance(x, SymbolicZero)}
    gradients = primitive.pull_back(spec, saved, given, {n: x for n, x in shapes if n in wanted})
    return ({name: gradients.get(name) for name, _ in shapes},)


_run.defvjp(_forward, _backward, symbolic_zeros=True)
