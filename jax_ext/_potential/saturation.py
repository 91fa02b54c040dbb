"""An identity whose cotangent stays finite. Unlike a `custom_vjp`, it allows `jax.jvp`."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_saturate_p = Primitive("jax_ext_saturate_gradient")


def with_saturating_gradient(values: Array, *, nan_is_overflow: bool = False) -> Array:
    return _saturate_p.bind(values, nan_is_overflow=nan_is_overflow)


def _transpose(gradient: Any, _: object, *, nan_is_overflow: bool) -> list[Any]:
    if isinstance(gradient, ad.Zero):
        return [gradient]
    # As in the kernels, this leaves room for further sums.
    large = 2.0 ** (jnp.finfo(gradient.dtype).maxexp * 25 // 32)
    nan = large if nan_is_overflow else jnp.nan
    return [jnp.nan_to_num(gradient, nan=nan, posinf=large, neginf=-large)]


_saturate_p.def_impl(lambda values, **_: values)
_saturate_p.def_abstract_eval(lambda values, **_: values)
ad.deflinear2(_saturate_p, _transpose)
batching.defvectorized(_saturate_p)
mlir.register_lowering(_saturate_p, lambda context, values, **_: [values])
