"""Links the forward kernel to the backward one."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jax_ext._core import primitive
from jax_ext._core.spec import Arrays, Names, Pass
from jax_ext._sharding.operands import vary_together, varying_axes, varying_over

Types = tuple[tuple[str, jax.ShapeDtypeStruct], ...]
Residuals = tuple[dict[str, "Array | _Empty"], Array]
"""What the forward pass saves, and an empty array whose shape marks the perturbed operands.

JAX keeps one pytree structure for all traces of a call, whichever operands they perturb. So the
structure must not depend on that, or a backward pass could get another trace's.
"""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Empty:
    """Stands for a residual with no elements. XLA can crash on one that leaves a `shard_map`."""

    shape: tuple[int, ...]
    dtype: np.dtype


def run(spec: Pass, operands: Arrays) -> Arrays:
    """Runs a forward pass differentiably, on the kernels or in plain JAX."""
    operands = vary_together(operands)
    if spec.implementation == "xla":
        return spec.in_plain_jax(operands)
    values = _op_p.bind(*operands.values(), spec=spec, names=tuple(operands))
    return dict(zip(spec.results, values, strict=True))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, spec: Pass, names: Names) -> Any:
    """The `custom_vjp` comes in only here, after any `vmap` inside the derivative.

    A mapped one would give every member a gradient of the parameters that they share.
    """
    operands = dict(zip(names, primals, strict=True))
    moving = {n: t for n, t in zip(names, tangents, strict=True) if type(t) is not ad.Zero}
    types = tuple((name, jax.ShapeDtypeStruct(x.shape, x.dtype)) for name, x in operands.items())
    starts = {name: operands[name] for name in moving}
    pair = jax.jvp(lambda moved: _linked(spec, types, operands | moved), [starts], [moving])
    return tuple([results[name] for name in spec.results] for results in pair)


_op_p = primitive.new_primitive("jax_ext_op", _jvp)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _linked(spec: Pass, types: Types, operands: Arrays) -> Arrays:
    return primitive.bind(spec, operands)


def _forward(spec: Pass, types: Types, given: dict[str, Any]) -> tuple[Arrays, Residuals]:
    operands = {name: operand.value for name, operand in given.items()}
    saving, kept = spec.saving(tuple(operands))
    arrays = operands | primitive.bind(saving, operands)
    marks = jnp.zeros((0, *(int(given[name].perturbed) for name, _ in types)), bool)
    saved = {n: _Empty(x.shape, x.dtype) if 0 in (x := arrays[n]).shape else x for n in kept}
    return {name: arrays[name] for name in spec.results}, (saved, marks)


def _backward(
    spec: Pass, types: Types, residuals: Residuals, cotangents: dict[str, Any]
) -> tuple[dict[str, Any]]:
    saved, marks = residuals
    wanted = dict(itertools.compress(types, marks.shape[1:]))
    given = {n: x for n, x in cotangents.items() if not isinstance(x, SymbolicZero)}
    empty = {n: jnp.zeros(x.shape, x.dtype) for n, x in saved.items() if isinstance(x, _Empty)}
    kept: dict[str, Any] = saved | varying_over(varying_axes(given), empty)
    gradients = primitive.pull_back(spec, kept, given, wanted)
    return ({name: gradients.get(name) for name, _ in types},)


_linked.defvjp(_forward, _backward, symbolic_zeros=True)
