"""Both passes in plain JAX, with the kernels' operands and results.

It loops over the components: as an array axis they take N·K memory, and stall XLA's GPU compiler.
As in the kernels, terms are taken relative to the largest. That pivot is held constant, which
changes no derivative, and makes those that JAX derives as well centred as the values.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_ext._core.roles import cotangent
from jax_ext._core.spec import Arrays
from jax_ext._potential.saturation import with_saturating_gradients
from jax_ext._potential.spec import PotentialSpec

_LN_2 = math.log(2)


class _Component(NamedTuple):
    """Its term is `exp(log_height - ((x - mean) / sigma)² / 2)`."""

    mean: Array
    sigma: Array
    log_height: Array


def run(spec: PotentialSpec, operands: Arrays) -> Arrays:
    operands = {name: operand.astype(spec.state_dtype) for name, operand in operands.items()}
    results = _backward(spec, operands) if spec.backward else _forward(operands)
    return spec.as_results(results)


def _backward(spec: PotentialSpec, operands: Arrays) -> Arrays:
    shape = spec.output_shape(operands)
    operands = operands | {"x": jnp.broadcast_to(operands["x"], shape)}
    moving = spec.moving_operands(operands)
    results, pull_back = jax.vjp(lambda moved: _forward(operands | moved), moving)
    given = {
        name: jnp.zeros_like(x) + operands.get(cotangent(name), 0) for name, x in results.items()
    }
    return {cotangent(name): gradient for name, gradient in pull_back(given)[0].items()}


@jax.custom_jvp
def _forward(operands: Arrays) -> Arrays:
    return _evaluate(operands)


@functools.partial(_forward.defjvp, symbolic_zeros=True)
def _forward_jvp(primals: tuple[Arrays], tangents: tuple[dict[str, Any]]) -> tuple[Arrays, Arrays]:
    """Keeps the loop out of a derivative in x, whose own gradient would else keep N·K values."""
    (operands,) = primals
    moving = {name: t for name, t in tangents[0].items() if not isinstance(t, SymbolicZero)}
    if moving.keys() != {"x"}:
        starts = {name: operands[name] for name in moving}
        return jax.jvp(lambda new: _evaluate(operands | new), [starts], [moving])
    x, results = operands["x"], _forward(operands)
    _, slopes = jax.jvp(lambda x: _evaluate(operands | {"x": x}), [x], [jnp.ones_like(x)])
    slopes["f"] = results["f_prime"]
    return results, {name: slope * moving["x"] for name, slope in slopes.items()}


def _evaluate(operands: Arrays) -> Arrays:
    x, weight = operands["x"], with_saturating_gradients(operands["weight"])
    weight, mu, sigma = jnp.broadcast_arrays(weight, operands["mu"], operands["sigma"])
    is_finite = jnp.isfinite(weight) & jnp.isfinite(mu) & jnp.isfinite(sigma)
    is_valid = (is_finite & (weight >= 0) & (sigma > 0)).all(-1, keepdims=True)
    is_empty = is_valid & (weight == 0).all(-1, keepdims=True)
    weight, mu = jnp.where(is_empty, 1, weight), mu + jnp.where(is_valid, 0, jnp.nan)

    largest, first_sigma = lax.stop_gradient((weight.max(-1, keepdims=True), sigma[..., :1]))
    log_weight = jnp.log(lax.stop_gradient(weight)) - jnp.log(largest)
    log_unit_height = jnp.log(first_sigma / lax.stop_gradient(sigma)) - jnp.log(_over_itself(sigma))
    components = _Component(mu, sigma, log_weight + log_unit_height)
    pivot = _largest(*lax.stop_gradient((x, components)))

    stand_in, parts = _split(weight, largest, log_weight)
    components = components._replace(log_height=stand_in + log_unit_height)
    total, slopes = _sums(x, components, parts, pivot)
    distance = (x - pivot.mean) / pivot.sigma
    constant = jnp.log(first_sigma) - jnp.log(largest) + math.log(math.tau) / 2
    nearest = distance / 2 * distance + constant
    rest = pivot.log_height + jnp.log(total)
    f = nearest - jnp.where(jnp.isinf(nearest) & ~jnp.isfinite(rest), 0, rest)
    # XLA would turn two divisions into one by sigma², which can overflow.
    f_prime = distance * (1 / pivot.sigma) + slopes / total
    return {"f": jnp.where(is_empty, jnp.inf, f), "f_prime": jnp.where(is_empty, 0, f_prime)}


def _over_itself(sigma: Array) -> Array:
    """1, which moves as sigma does."""
    fixed = lax.stop_gradient(sigma)
    return 1 + (sigma - fixed) * (1 / fixed)


def _inverse(sigma: Array) -> Array:
    """JAX's own derivative of it passes through 1 / sigma², which can overflow or underflow."""
    return (1 / lax.stop_gradient(sigma)) * (1 / _over_itself(sigma))


def _split(weight: Array, largest: Array, log_weight: Array) -> tuple[Array, Array]:
    """`weight / largest` as `exp(stand_in)·part`. Only `part` moves, linearly, even at 0."""
    is_zero = weight == 0
    stand_in = jnp.where(is_zero, -60 * _LN_2, jnp.minimum(log_weight + 40 * _LN_2, 0))
    ratio = weight / lax.stop_gradient(jnp.where(is_zero, largest, weight))
    return stand_in, ratio * jnp.exp(jnp.where(is_zero, 0, log_weight) - stand_in)


def _relative(x: Array, component: _Component, pivot: _Component) -> tuple[Array, Array]:
    """The logarithm of a term over the pivot's, and its slope less the pivot's."""
    distance, scale = (x - pivot.mean) / pivot.sigma, _inverse(component.sigma)
    sharper = (pivot.sigma - component.sigma) * scale  # the ratio of the two sigmas, less 1
    # Two forms of one difference. Each cancels badly only where the other is used.
    farther = jnp.where(
        4 * jnp.abs(sharper) <= 1,
        distance * sharper + (pivot.mean - component.mean) * scale,
        (x - component.mean) * scale - distance,
    )
    exponent = component.log_height - pivot.log_height - farther * (distance + farther / 2)
    return exponent, farther * scale + distance * sharper * (1 / pivot.sigma)


def _one_by_one(values: Array) -> Array:
    return jnp.moveaxis(values, -1, 0)[..., None]


def _largest(x: Array, components: _Component) -> _Component:
    def compare(pivot: _Component, component: _Component) -> tuple[_Component, None]:
        is_larger = _relative(x, component, pivot)[0] > 0
        return jax.tree.map(lambda new, old: jnp.where(is_larger, new, old), component, pivot), None

    # From the tallest, since a comparison that overflows leaves the pivot where it is.
    tallest = components.log_height.argmax(-1, keepdims=True)
    start = jax.tree.map(lambda values: jnp.take_along_axis(values, tallest, -1), components)
    start = jax.tree.map(lambda value: jnp.zeros_like(x - value) + value, start)
    return lax.scan(compare, start, jax.tree.map(_one_by_one, components))[0]


def _sums(x: Array, components: _Component, parts: Array, pivot: _Component) -> tuple[Array, Array]:
    """The sums of the terms, and of the terms times their slopes, relative to the pivot."""
    cap = (jnp.finfo(x.dtype).maxexp - 48) * _LN_2

    # Recomputed for the gradient, which would otherwise keep N·K values.
    @jax.checkpoint
    def terms(component: _Component, part: Array) -> tuple[Array, Array]:
        exponent, slope = _relative(x, component, pivot)
        value = part * jnp.exp(jnp.where(exponent > cap, cap, exponent))
        return value, value * slope

    def add(
        sums: tuple[Array, Array], one: tuple[_Component, Array]
    ) -> tuple[tuple[Array, Array], None]:
        return jax.tree.map(jnp.add, sums, terms(*one)), None

    zeros = jnp.zeros_like(pivot.mean)
    return lax.scan(add, (zeros, zeros), jax.tree.map(_one_by_one, (components, parts)))[0]
