"""The derivatives of a pass. A `custom_vjp` links the forward kernel to the backward one.

Forward mode goes around it. A tangent is a linear map that runs as the family's `pushed_forward`,
and transposes to that `custom_vjp`'s pull-back.
"""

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

from jax_ext._core import linear_map, primitive, second_derivative
from jax_ext._core.spec import Arrays, Names, Pass
from jax_ext._sharding.operands import vary_together, varying_axes, varying_over

Types = tuple[tuple[str, jax.ShapeDtypeStruct], ...]
Kept = dict[str, "Array | _Empty"]
Residuals = tuple[Kept, Array]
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
    return primitive.bind(spec, operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, spec: Pass, names: Names) -> Any:
    operands = dict(zip(names, primals, strict=True))
    moving = linear_map.without_zeros(names, tangents)
    if spec.backward:
        results, slopes = second_derivative.jvp(spec, operands, moving, run)
    else:
        results, slopes = _first_jvp(spec, operands, moving)
    values = [results[name] for name in spec.results]
    zeros = {name: ad.Zero(jax.typeof(results[name]).to_tangent_aval()) for name in spec.results}
    return values, [(zeros | slopes)[name] for name in spec.results]


ad.primitive_jvps[primitive.pass_p] = _jvp


def _first_jvp(spec: Pass, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    """The `custom_vjp` comes in only here, after any `vmap` inside the derivative.

    A mapped one would give every member a gradient of the parameters that they share.
    """
    saving, kept = spec.saving(tuple(operands))
    types = tuple((name, jax.ShapeDtypeStruct(x.shape, x.dtype)) for name, x in operands.items())
    results, linearised = jax.linearize(
        lambda moved: _linked(saving, kept, types, operands | moved),
        {name: operands[name] for name in tangents},
    )
    moving = {name: jax.typeof(x) for name, x in tangents.items()}
    moved = {
        name: jax.typeof(results[name])
        for name in spec.results
        if name not in spec.saved and jnp.issubdtype(results[name].dtype, jnp.inexact)
    }

    def push_forward(held: tuple[Any, Kept], tangents: Arrays) -> Arrays:
        pushed = spec.pushed_forward(_restored(held[1], tangents), tangents, tuple(moved), run)
        return {name: jnp.broadcast_to(x, moved[name].shape) for name, x in pushed.items()}

    def pull_back(held: tuple[Any, Kept], cotangents: Arrays) -> Arrays:
        def seeded(tangents: Arrays) -> Arrays:
            return {name: x for name, x in held[0](tangents).items() if name in cotangents}

        return jax.linear_transpose(seeded, moving)(cotangents)[0]

    read = _stored(operands | results, [name for name in kept if name not in spec.saved])
    return results, linear_map.bind(push_forward, pull_back, (linearised, read), tangents, moved)


def _stored(arrays: Arrays, names: Sequence[str]) -> Kept:
    return {n: _Empty(x.shape, x.dtype) if 0 in (x := arrays[n]).shape else x for n in names}


def _restored(kept: Kept, beside: Arrays) -> Arrays:
    empty = {n: jnp.zeros(x.shape, x.dtype) for n, x in kept.items() if isinstance(x, _Empty)}
    restored: dict[str, Any] = kept | varying_over(varying_axes(beside), empty)
    return restored


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _linked(spec: Pass, kept: Names, types: Types, operands: Arrays) -> Arrays:
    return primitive.bind(spec, operands)


def _forward(
    spec: Pass, kept: Names, types: Types, given: dict[str, Any]
) -> tuple[Arrays, Residuals]:
    operands = {name: operand.value for name, operand in given.items()}
    results = primitive.bind(spec, operands)
    marks = jnp.zeros((0, *(int(given[name].perturbed) for name, _ in types)), bool)
    return results, (_stored(operands | results, kept), marks)


def _backward(
    spec: Pass, kept: Names, types: Types, residuals: Residuals, cotangents: dict[str, Any]
) -> tuple[dict[str, Any]]:
    saved, marks = residuals
    wanted = dict(itertools.compress(types, marks.shape[1:]))
    given = {n: x for n, x in cotangents.items() if not isinstance(x, SymbolicZero)}
    gradients = primitive.pull_back(spec, _restored(saved, given), given, wanted)
    return ({name: gradients.get(name) for name, _ in types},)


_linked.defvjp(_forward, _backward, symbolic_zeros=True)
