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

from jax_ext._core.dtypes import complex_if_any
from jax_ext._core.roles import Kind, cotangent, tangent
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
        name: _sum_to(gradients[cotangent(name)], like, spec)
        for name, like in wanted.items()
        if cotangent(name) in gradients
    }


def _sum_to(gradient: Array, operand: Any, spec: Pass) -> Array:
    """Sums an operand's gradient over the axes along which the operand broadcasts."""
    axes = tuple(axis for axis, size in enumerate(operand.shape) if size != gradient.shape[axis])
    if axes:
        dtype = complex_if_any(spec.state_dtype, gradient.dtype)
        gradient = gradient.astype(dtype).sum(axes, keepdims=True)
    return gradient.astype(operand.dtype)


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
    primitive: Primitive,
    values: Sequence[Array],
    axes: Sequence[int | None],
    *,
    spec: Pass,
    names: Names,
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
    results = primitive.bind(*map(place, values, axes), spec=spec, names=names)
    return results, [new_axis] * len(results)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, spec: Pass, names: Names) -> Any:
    """Only higher derivatives come here. First ones run the backward kernel, by `custom_vjp`."""
    operands = dict(zip(names, primals, strict=True))
    moving = {n: t for n, t in zip(names, tangents, strict=True) if type(t) is not ad.Zero}
    if spec.saves_only_operands and not (spec.backward or spec.linearised):
        operands |= {tangent(name): value for name, value in moving.items()}
        moved = bind(dataclasses.replace(spec, linearised=True), operands)
        return pass_p.bind(*primals, spec=spec, names=names), list(moved.values())
    pairs = _plain_jvp(spec, operands, moving)
    return tuple([results[name] for name in spec.results] for results in pairs)


def _transpose(cotangents: Sequence[Any], *values: Any, spec: Pass, names: Names) -> list[Any]:
    operands = dict(zip(names, values, strict=True))
    given = {n: x for n, x in zip(spec.results, cotangents, strict=True) if type(x) is not ad.Zero}
    rule = _transpose_linearised if spec.linearised else _transpose_in_plain_jax
    gradients = rule(spec, operands, given)
    return [gradients.get(name) for name in names]


def _transpose_linearised(spec: Pass, values: dict[str, Any], cotangents: Arrays) -> Arrays:
    """From a linearised pass to a backward one."""
    operands, tangents = _split_tangents(values)
    wanted = {name: x.aval for name, x in tangents.items() if ad.is_undefined_primal(x)}
    gradients = pull_back(dataclasses.replace(spec, linearised=False), operands, cotangents, wanted)
    return {tangent(name): gradient for name, gradient in gradients.items()}


def _transpose_in_plain_jax(spec: Pass, operands: dict[str, Any], cotangents: Arrays) -> Arrays:
    """For `jax.linear_transpose`. JAX refuses a pass that is not linear in those operands."""
    if not cotangents:
        return {}
    linear = {
        name: ad.instantiate_zeros(ad.Zero(x.aval))
        for name, x in operands.items()
        if ad.is_undefined_primal(x)
    }
    used = dataclasses.replace(spec, results=tuple(cotangents))
    return jax.linear_transpose(lambda x: used.in_plain_jax(operands | x), linear)(cotangents)[0]


def _split_tangents(given: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    tangents = {name: given[tangent(name)] for name in given if tangent(name) in given}
    return {name: x for name, x in given.items() if name not in map(tangent, tangents)}, tangents


def _plain_jvp(spec: Pass, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    # Under `vmap`, only one of the two may have been mapped.
    pairs = {name: jnp.broadcast_arrays(operands[name], x) for name, x in tangents.items()}
    starts, directions = ({name: pair[i] for name, pair in pairs.items()} for i in range(2))
    return jax.jvp(lambda moved: _in_plain_jax(spec, operands | moved), [starts], [directions])


def _in_plain_jax(spec: Pass, operands: Arrays) -> Arrays:
    if spec.linearised:
        forward = dataclasses.replace(spec, linearised=False)
        return _plain_jvp(forward, *_split_tangents(operands))[1]
    return spec.in_plain_jax(operands)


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


def _with_kernels(context: Any, *values: Any, spec: Pass, names: Names) -> Any:
    """A linearised pass that was not transposed is part of a forward-mode higher derivative."""
    if spec.linearised or spec.implementation == "xla":
        return _lowering(_in_plain_jax)(context, *values, spec=spec, names=names)
    operands = dict(zip(names, context.avals_in, strict=True))
    return partitioner.lower(context, values, ShardedPass(spec, operands))


def _without_kernels(spec: Pass, operands: Arrays) -> Arrays:
    if spec.implementation == "kernel":
        raise ValueError(
            'implementation="kernel" needs the CPU or CUDA platform. '
            'On this one, pass implementation=None or "xla".'
        )
    return _in_plain_jax(spec, operands)


def _lowering(run: Run) -> Any:
    return mlir.lower_fun(functools.partial(flat, run), multiple_results=True)


def new_primitive(name: str, jvp: Any) -> Primitive:
    """One that runs the pass in its parameters, and has this JVP rule."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(_abstract_eval)
    batching.primitive_batchers[primitive] = functools.partial(_batch, primitive)
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = _transpose
    partial_eval.dce_rules[primitive] = _without_dead_results
    mlir.register_lowering(primitive, _lowering(_without_kernels))
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, _with_kernels, platform=platform)
    return primitive


pass_p = new_primitive("jax_ext", _jvp)
