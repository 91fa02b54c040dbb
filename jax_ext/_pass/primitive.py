"""The primitive behind both passes of every op, with its rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ext._pass import ffi
from jax_ext._pass.spec import Arrays, Names, Pass

pass_p = Primitive("jax_ext")
pass_p.multiple_results = True


def bind(spec: Pass, operands: Arrays) -> Arrays:
    values = pass_p.bind(*operands.values(), spec=spec, names=tuple(operands))
    return dict(zip(spec.results, values, strict=True))


def _flat(
    run: Callable[[Pass, Arrays], Arrays], *values: Array, spec: Pass, names: Names
) -> list[Array]:
    results = run(spec, dict(zip(names, values, strict=True)))
    return [results[name] for name in spec.results]


_compiled = jax.jit(functools.partial(_flat, bind), static_argnames=("spec", "names"))


def _evaluate(*values: Array, spec: Pass, names: Names) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(*values, spec=spec, names=names)


def _abstract_eval(*operands: ShapedArray, spec: Pass, names: Names) -> list[ShapedArray]:
    shape = spec.output_shape(dict(zip(names, operands, strict=True)))
    # Under an explicit mesh, an axis is sharded as the first operand that shards it.
    sharding = next((x.sharding for x in operands if any(x.sharding.spec)), operands[0].sharding)
    specs = zip(*(operand.sharding.spec for operand in operands), strict=True)
    mesh_axes = [next(filter(None, candidates), None) for candidates in specs]

    def result(name: str) -> ShapedArray:
        axes = spec.result_axes(name, len(shape))
        kept = (mesh_axis if axis in axes else None for axis, mesh_axis in enumerate(mesh_axes))
        return operands[0].update(
            shape=spec.result_shape(name, shape),
            dtype=spec.result_dtype(name),
            weak_type=False,
            sharding=sharding.update(spec=jax.P(*kept)),
        )

    return [result(name) for name in spec.results]


def _batch(
    values: Sequence[Array], axes: Sequence[int | None], *, spec: Pass, names: Names
) -> tuple[list[Array], list[int]]:
    """Makes the mapped axis one more batch axis. Unmapped operands broadcast along it for free."""
    mapped = {name: axis for name, axis in zip(names, axes, strict=True) if axis is not None}
    # A large operand stays as it lies, unless its last axis would no longer be last.
    large = [mapped[name] for name in spec.large_operands if name in mapped]
    rank = values[0].ndim - (axes[0] is not None)
    new_axis = next((axis for axis in large if axis < rank), 0)

    def place(value: Array, axis: int | None) -> Array:
        if axis is None:
            return jnp.expand_dims(value, new_axis)
        return jnp.moveaxis(value, axis, new_axis)

    spec = spec.with_batch_axis(new_axis)
    results = pass_p.bind(*map(place, values, axes), spec=spec, names=names)
    return results, [new_axis] * len(results)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, spec: Pass, names: Names) -> Any:
    """Only higher derivatives come here. First ones run the backward kernel, by `custom_vjp`."""
    operands = dict(zip(names, primals, strict=True))
    moving = {n: t for n, t in zip(names, tangents, strict=True) if type(t) is not ad.Zero}

    def twin(moved: Arrays) -> list[Array]:
        results = spec.in_plain_jax(operands | moved)
        return [results[name] for name in spec.results]

    return jax.jvp(twin, [{name: operands[name] for name in moving}], [moving])


def _without_kernels(spec: Pass, operands: Arrays) -> Arrays:
    if spec.implementation == "kernel":
        raise ValueError(
            'implementation="kernel" needs the CPU or CUDA platform. '
            'On this one, pass implementation=None or "xla".'
        )
    return spec.in_plain_jax(operands)


def _lowering(run: Callable[[Pass, Arrays], Arrays]) -> Any:
    return mlir.lower_fun(functools.partial(_flat, run), multiple_results=True)


pass_p.def_impl(_evaluate)
pass_p.def_abstract_eval(_abstract_eval)
batching.primitive_batchers[pass_p] = _batch
ad.primitive_jvps[pass_p] = _jvp
mlir.register_lowering(pass_p, _lowering(_without_kernels))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(pass_p, _lowering(ffi.run), platform=_platform)
