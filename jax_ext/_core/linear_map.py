"""A linear map that is given twice: as a function, and as that function's transpose.

JAX can run or transpose it, and neither way is traced until it is needed. `jax.custom_derivatives.
linear_call` is much the same, but has no rule for `vmap` and none for the arrays that it holds.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ext._core.spec import Arrays, Names

Face = Callable[[Any, Arrays], Arrays]
"""From what a map holds and its operands, to its results. Both leave out what is known to be 0."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Map:
    apply: Face
    transpose: Face
    operands: Names
    results: Mapping[str, ShapedArray]

    def split(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        count = len(values) - len(self.operands)
        return list(values[:count]), dict(zip(self.operands, values[count:], strict=True))


def bind(
    apply: Face, transpose: Face, held: Any, operands: Arrays, types: Mapping[str, ShapedArray]
) -> Arrays:
    """`apply(held, operands)`, whose results have these `types`. `held` is any tree of arrays."""
    leaves, tree = jax.tree.flatten(held)
    # Each is a residual, which `jit` would copy if it came twice.
    distinct = {id(leaf): leaf for leaf in leaves}
    places = [list(distinct).index(id(leaf)) for leaf in leaves]

    def on_leaves(face: Face) -> Face:
        return lambda own, given: face(jax.tree.unflatten(tree, [own[at] for at in places]), given)

    linear_map = _Map(on_leaves(apply), on_leaves(transpose), tuple(operands), types)
    results = _linear_p.bind(*distinct.values(), *operands.values(), linear_map=linear_map)
    return dict(zip(types, results, strict=True))


def without_zeros(names: Sequence[Any], values: Sequence[Any]) -> dict[Any, Array]:
    """Of the tangents or cotangents that a rule is given."""
    return {name: x for name, x in zip(names, values, strict=True) if type(x) is not ad.Zero}


def _apply(*values: Array, linear_map: _Map) -> list[Array]:
    results = linear_map.apply(*linear_map.split(values))
    return [results[n] if n in results else zeros(x) for n, x in linear_map.results.items()]


def zeros(aval: ShapedArray) -> Array:
    return ad.instantiate_zeros(ad.Zero(aval))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, linear_map: _Map) -> Any:
    moving = without_zeros(range(len(primals)), tangents)
    held, operands = linear_map.split(primals)
    if moving.keys().isdisjoint(range(len(held))):
        # Solvers need a linear map's Jacobian not to read the point that it is taken at.
        slopes = map(ad.instantiate_zeros, tangents[len(held) :])
        again = functools.partial(_linear_p.bind, *held, linear_map=linear_map)
        return again(*operands.values()), again(*slopes)

    def applied(moved: dict[int, Array]) -> list[Array]:
        return _apply(*(dict(enumerate(primals)) | moved).values(), linear_map=linear_map)

    return jax.jvp(applied, [{index: primals[index] for index in moving}], [moving])


def _transpose(cotangents: Sequence[Any], *values: Any, linear_map: _Map) -> list[Any]:
    held, operands = linear_map.split(values)
    if any(map(ad.is_undefined_primal, held)):
        raise TypeError("an op's derivative can be transposed in its tangents alone")
    given = without_zeros(tuple(linear_map.results), cotangents)
    gradients = linear_map.transpose(held, given) if given else {}
    wanted = (gradients.get(n) if ad.is_undefined_primal(x) else None for n, x in operands.items())
    return [None] * len(held) + [*wanted]


def _batch(values: Sequence[Array], axes: Sequence[Any], *, linear_map: _Map) -> Any:
    size = next(x.shape[axis] for x, axis in zip(values, axes, strict=True) if axis is not None)
    held_axes, own_axes = linear_map.split(axes)

    def transpose(held: Any, cotangents: Arrays) -> Arrays:
        each = jax.vmap(linear_map.transpose, (held_axes, 0))(held, cotangents)
        return {
            name: x.sum(0) if own_axes[name] is None else jnp.moveaxis(x, 0, own_axes[name])
            for name, x in each.items()
        }

    types = {name: _stacked(aval, size) for name, aval in linear_map.results.items()}
    apply = jax.vmap(linear_map.apply, (held_axes, own_axes))
    mapped = _Map(apply, transpose, linear_map.operands, types)
    return _linear_p.bind(*values, linear_map=mapped), [0] * len(types)


def _stacked(aval: ShapedArray, size: int) -> ShapedArray:
    return aval.update(shape=(size, *aval.shape), sharding=aval.sharding.update(spec=jax.P()))


_linear_p = Primitive("jax_ext_linear_map")
_linear_p.multiple_results = True
_linear_p.def_impl(_apply)
_linear_p.def_abstract_eval(lambda *_, linear_map: list(linear_map.results.values()))
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
mlir.register_lowering(_linear_p, mlir.lower_fun(_apply, multiple_results=True))
