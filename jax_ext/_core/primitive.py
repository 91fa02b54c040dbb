"""The primitive behind both passes of every op, with its rules."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval, xla

from jax_ext._core.linear_map import without_zeros, zeros
from jax_ext._core.roles import Kind, cotangent
from jax_ext._core.shards import ShardedPass
from jax_ext._core.spec import Arrays, Names, Pass, Run, flat
from jax_ext._sharding import partitioner


def bind(spec: Pass, operands: Arrays) -> Arrays:
    values = pass_p.bind(*operands.values(), spec=spec, names=tuple(operands))
    return dict(zip(spec.results, values, strict=True))


def pull_back(
    spec: Pass, residuals: Arrays, cotangents: Arrays, wanted: Mapping[str, Any]
) -> Arrays:
    """The gradients of a forward pass's operands, of which `wanted` has the names and types.

    Those known to be zero are left out.
    """
    if not cotangents:
        return {}
    cotangents = {cotangent(name): value for name, value in cotangents.items()}
    spec = dataclasses.replace(spec, backward=True, results=tuple(map(cotangent, wanted)))
    gradients = spec.pulled_back(residuals, cotangents, bind)
    return {
        name: spec.summed_to(like, gradients[cotangent(name)])
        for name, like in wanted.items()
        if cotangent(name) in gradients
    }


def _abstract_eval(*operands: ShapedArray, spec: Pass, names: Names) -> list[ShapedArray]:
    shape = spec.output_shape(dict(zip(names, operands, strict=True)))
    replicated = operands[0].sharding.update(spec=jax.P())  # Explicit axes are automatic here.
    return [
        operands[0].update(
            shape=spec.result_shape(name, shape),
            dtype=spec.role(name).dtype,
            weak_type=False,
            sharding=replicated,
        )
        for name in spec.results
    ]


def _batch(
    values: Sequence[Array], axes: Sequence[int | None], *, spec: Pass, names: Names
) -> tuple[list[Array], list[int]]:
    """Makes the mapped axis one more batch axis. Unmapped operands broadcast along it for free."""
    mapped = {name: axis for name, axis in zip(names, axes, strict=True) if axis is not None}
    # A large operand stays as it lies, unless its last axis would no longer be last.
    large = [axis for name, axis in mapped.items() if spec.role(name).kind is Kind.STEPS]
    rank = values[0].ndim - (axes[0] is not None)
    new_axis = next((axis for axis in large if axis < rank), 0)

    def place(value: Array, axis: int | None) -> Array:
        if axis is None:
            return jnp.expand_dims(value, new_axis)
        return jnp.moveaxis(value, axis, new_axis)

    # Parameters that all members share have one gradient, unless the backward pass is mapped too.
    maps_params = any(spec.role(name).kind is Kind.PARAM for name in mapped)
    spec = spec.with_batch_axis(new_axis, is_group=spec.backward or maps_params)
    results = pass_p.bind(*map(place, values, axes), spec=spec, names=names)
    return results, [new_axis] * len(results)


def _transpose(cotangents: Sequence[Any], *values: Any, spec: Pass, names: Names) -> list[Any]:
    """For `jax.linear_transpose`. JAX refuses a pass that is not linear in those operands."""
    operands, given = dict(zip(names, values, strict=True)), without_zeros(spec.results, cotangents)
    if not given:
        return [None] * len(names)
    linear = {name: zeros(x.aval) for name, x in operands.items() if ad.is_undefined_primal(x)}
    used = dataclasses.replace(spec, results=tuple(given))
    (gradients,) = jax.linear_transpose(lambda x: used.in_plain_jax(operands | x), linear)(given)
    return [gradients.get(name) for name in names]


def _without_dead_results(is_used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # JAX 0.12 puts the liveness of references before it.
    if not any(is_used):
        return [False] * len(equation.invars), None
    spec = equation.params["spec"]
    results = dict(zip(spec.results, equation.outvars, strict=True))
    if not all(is_used):
        spec = spec.giving(tuple(itertools.compress(spec.results, is_used)))
    outvars, params = [results[name] for name in spec.results], equation.params | {"spec": spec}
    return [True] * len(equation.invars), equation.replace(outvars=outvars, params=params)


def prefers_plain_jax(spec: Pass, operands: Mapping[str, Any], on_one_cpu: bool) -> bool:
    """What `implementation=None` means where there are kernels."""
    sizes = (size for operand in operands.values() for size in operand.shape)
    if spec.implementation is not None or any(map(jax.export.is_symbolic_dim, sizes)):
        return False
    return spec.is_faster_in_plain_jax(operands, on_one_cpu)


def _with_kernels(platform: str, context: Any, *values: Any, spec: Pass, names: Names) -> Any:
    operands = dict(zip(names, context.avals_in, strict=True))
    if prefers_plain_jax(spec, operands, platform == "cpu" and partitioner.is_whole(context)):
        return _lowering(_without_kernels)(context, *values, spec=spec, names=names)
    return partitioner.lower(context, values, ShardedPass(spec, operands))


def _without_kernels(spec: Pass, operands: Arrays) -> Arrays:
    if spec.implementation == "kernel":
        raise ValueError(
            'implementation="kernel" needs the CPU or CUDA platform. '
            'On this one, pass implementation=None or "xla".'
        )
    return spec.in_plain_jax(operands)


def _lowering(run: Run) -> Any:
    return mlir.lower_fun(functools.partial(flat, run), multiple_results=True)


pass_p = Primitive("jax_ext")
"""Runs the pass in its parameters. derivative.py has its JVP rule."""
pass_p.multiple_results = True
pass_p.def_impl(functools.partial(xla.apply_primitive, pass_p))
pass_p.def_abstract_eval(_abstract_eval)
batching.primitive_batchers[pass_p] = _batch
ad.primitive_transposes[pass_p] = _transpose
partial_eval.dce_rules[pass_p] = _without_dead_results
mlir.register_lowering(pass_p, _lowering(_without_kernels))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(pass_p, functools.partial(_with_kernels, _platform), platform=_platform)
