"""Keeps the gradient of a vanishing weight finite, so that a softmax does not turn it into NaN."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_saturate_p = Primitive("jax_ext_saturate")
"""An identity whose transpose saturates. Unlike a `custom_vjp`, it allows `jax.jvp`."""


def with_saturating_gradients(weight: Array) -> Array:
    """`weight` has the components on its last axis. Any other overflow stays infinite."""
    fixed = lax.stop_gradient(weight).astype(jnp.float64 if weight.itemsize == 8 else jnp.float32)
    vanishes = fixed * _large(fixed.dtype) < fixed.max(-1, keepdims=True)
    light, weightless = (
        _saturate_p.bind(weight, transposed=False, nan_is_overflow=nan) for nan in (False, True)
    )
    # A weightless component's terms can overflow both ways.
    return jnp.where(vanishes, jnp.where(fixed == 0, weightless, light), weight)


def _large(dtype: Any) -> float:
    """As in the kernels, this leaves room for further sums."""
    return 2.0 ** (jnp.finfo(dtype).maxexp * 25 // 32)


def _saturate(values: Array, *, transposed: bool, nan_is_overflow: bool) -> Array:
    if not transposed:
        return values
    large = _large(values.dtype)
    nan = large if nan_is_overflow else jnp.nan
    return jnp.nan_to_num(values, nan=nan, posinf=large, neginf=-large)


def _transpose(gradient: Any, _: object, *, transposed: bool, **options: bool) -> list[Any]:
    if isinstance(gradient, ad.Zero):
        return [gradient]
    return [_saturate_p.bind(gradient, transposed=not transposed, **options)]


_saturate_p.def_impl(_saturate)
_saturate_p.def_abstract_eval(lambda values, **_: values)
ad.deflinear2(_saturate_p, _transpose)
batching.defvectorized(_saturate_p)
mlir.register_lowering(_saturate_p, mlir.lower_fun(_saturate, multiple_results=False))
