"""The derivative of a backward pass, from passes that have derivatives of their own.

With F for the forward pass, the backward one gives `F'(x)ᵀ·g`. Along `(v, w)` that changes by the
gradient in x of `w·F(x) + g·F'(x)·v`. The transpose takes u to the gradient of `g·F'(x)·u`, and
to `F'(x)·u`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_ext._core import linear_map, primitive
from jax_ext._core.roles import cotangent, primal
from jax_ext._core.spec import Arrays, Pairing, Pass, Run
from jax_ext._sharding.operands import varying_axes, varying_over


def jvp(spec: Pass, operands: Arrays, tangents: Arrays, run: Run) -> tuple[Arrays, Arrays]:
    pairing = spec.pairing(tuple(tangents), run)
    if pairing is None:
        return spec.plain_jvp(operands, tangents)
    results = primitive.bind(spec, operands)
    types = {name: jax.typeof(x) for name, x in results.items()}
    faces = (
        functools.partial(_apply, spec, pairing),
        functools.partial(_transpose, spec, tuple(tangents), run),
    )
    read = {name: x for name, x in operands.items() if name not in spec.saved}
    return results, linear_map.bind(*faces, read, tangents, types)


def _apply(spec: Pass, pairing: Pairing, operands: Arrays, tangents: Arrays) -> Arrays:
    (primals, g), (v, w) = _split(operands), _split(tangents)
    shape = spec.output_shape(operands)

    def expanded(name: str) -> jax.Array:
        """An operand that is left out has no part in any gradient."""
        value = primals.get(name, jnp.zeros((), spec.role(name).dtype))
        value = varying_over(varying_axes(operands), value)
        return jnp.broadcast_to(value, spec.result_shape(cotangent(name), shape))

    def paired(moved: Arrays) -> Arrays:
        results, slopes = pairing(primals | moved, v, tuple(g))
        return {name: results[name] for name in w} | {cotangent(n): x for n, x in slopes.items()}

    moving = {primal(name): expanded(primal(name)) for name in spec.results}
    _, gradients = _pulled_back(paired, moving, w | {cotangent(n): x for n, x in g.items()})
    return {cotangent(name): gradient for name, gradient in gradients.items()}


def _transpose(
    spec: Pass, moving: tuple[str, ...], run: Run, operands: Arrays, cotangents: Arrays
) -> Arrays:
    (primals, g), (_, u) = _split(operands), _split(cotangents)
    slopes, gradients = _pulled_back(
        lambda moved: spec.pushed_forward(primals | moved, u, tuple(g), run),
        {name: x for name, x in primals.items() if name in moving},
        g,
    )
    return gradients | {cotangent(n): spec.summed_to(g[n], x) for n, x in slopes.items()}


def _split(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """Those of the forward pass's operands and those of cotangents, both by their primal names."""
    own = {name: x for name, x in arrays.items() if name == primal(name)}
    return own, {primal(name): x for name, x in arrays.items() if name not in own}


def _pulled_back(
    function: Callable[[Arrays], Arrays], starts: Arrays, cotangents: Arrays
) -> tuple[Arrays, Arrays]:
    """Its results and gradients. Under `vmap`, only a result or its cotangent may be mapped."""

    def broadcast(moved: Arrays) -> Arrays:
        return {n: jnp.broadcast_arrays(x, cotangents[n])[0] for n, x in function(moved).items()}

    results, pull_back = jax.vjp(broadcast, starts)
    seeds = {name: jnp.broadcast_to(cotangents[name], x.shape) for name, x in results.items()}
    return results, pull_back(seeds)[0]
