"""Links the forward kernel to the backward one."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jax_ext._checks import Shape
from jax_ext._pass import primitive
from jax_ext._pass.spec import Arrays, Pass
from jax_ext._sharding import vary_together

Shapes = tuple[tuple[str, Shape], ...]
Residuals = tuple[Arrays, Array]
"""What the forward pass saves, and an empty array whose shape marks the perturbed operands.

JAX keeps one pytree structure for all traces of a call, whichever operands they perturb. So the
structure must not depend on that, or a backward pass could get another trace's.
"""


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
    saving = dataclasses.replace(spec, results=spec.results + spec.saved_results)
    results = primitive.bind(saving, operands)
    marks = jnp.zeros((0, *(int(given[name].perturbed) for name, _ in shapes)), bool)
    return {name: results[name] for name in spec.results}, (
        spec.residuals(operands, results),
        marks,
    )


def _backward(
    spec: Pass, shapes: Shapes, residuals: Residuals, cotangents: dict[str, Any]
) -> tuple[dict[str, Any]]:
    saved, marks = residuals
    wanted = spec.gradients(tuple(name for name, _ in itertools.compress(shapes, marks.shape[1:])))
    given = {n: x for n, x in cotangents.items() if not isinstance(x, SymbolicZero)}
    gradients = primitive.pull_back(spec, saved, given, {n: x for n, x in shapes if n in wanted})
    return ({name: gradients.get(name) for name, _ in shapes},)


_run.defvjp(_forward, _backward, symbolic_zeros=True)
