"""A slice that starts at its own step in each row.

Its transpose is another such slice. That of a plain gather is a scatter, which costs more passes
over memory, and whose GPU kernel in XLA reads past the end of its operands.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ext._sequence.steps import positions_along
from jax_ext._sharding.operands import vary_together

_row_slice_p = Primitive("jax_ext_row_slice")


def row_slice(values: Array, begin: Array, size: int, axis: int) -> Array:
    """`size` steps along `axis`, from `begin` on, with 0 for those that `values` lacks.

    `begin` has size 1 on `axis`, and broadcasts to `values` on the others.
    """
    operands = vary_together({"values": values, "begin": begin})
    return _row_slice_p.bind(*operands.values(), size=size, axis=axis)


def _abstract_eval(values: ShapedArray, _: object, *, size: int, axis: int) -> ShapedArray:
    return values.update(shape=(*values.shape[:axis], size, *values.shape[axis + 1 :]))


def _gather(values: Array, begin: Array, *, size: int, axis: int) -> Array:
    steps = begin + positions_along((size,) * values.ndim, axis)
    return jnp.take_along_axis(values, steps, axis, "fill", 0, wrap_negative_indices=False)


def _transpose(cotangent: Any, values: Any, begin: Array, *, size: int, axis: int) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None, None]
    return [row_slice(cotangent, -begin, values.aval.shape[axis], axis), None]


def _batch(operands: Sequence[Array], axes: Sequence[Any], *, size: int, axis: int) -> Any:
    count = next(x.shape[a] for x, a in zip(operands, axes, strict=True) if a is not None)
    values, begin = (
        batching.bdim_at_front(x, a, count) for x, a in zip(operands, axes, strict=True)
    )
    return row_slice(values, begin, size, axis + 1), 0


_row_slice_p.def_impl(_gather)
_row_slice_p.def_abstract_eval(_abstract_eval)
ad.defjvp(
    _row_slice_p, lambda tangent, _, begin, **options: row_slice(tangent, begin, **options), None
)
ad.primitive_transposes[_row_slice_p] = _transpose
batching.primitive_batchers[_row_slice_p] = _batch
mlir.register_lowering(_row_slice_p, mlir.lower_fun(_gather, multiple_results=False))
