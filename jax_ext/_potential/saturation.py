"""An identity whose cotangent stays finite. Unlike a `custom_vjp`, it allows `jax.jvp`."""

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_saturate_p = Primitive("jax_ext_saturate_gradient")


def with_saturating_gradient(values: Array) -> Array:
    return _saturate_p.bind(values)


def _transpose(gradient: Array | ad.Zero, _: object) -> list[Array | ad.Zero]:
    if isinstance(gradient, ad.Zero):
        return [gradient]
    # As in the kernels, this leaves room for the sums that may follow.
    limit = 2.0 ** (jnp.finfo(gradient.dtype).maxexp * 15 // 16)
    return [jnp.clip(gradient, -limit, limit)]


_saturate_p.def_impl(lambda values: values)
_saturate_p.def_abstract_eval(lambda values: values)
ad.deflinear2(_saturate_p, _transpose)
batching.defvectorized(_saturate_p)
mlir.register_lowering(_saturate_p, lambda _, values: [values])
