"""A cell's two kernels in plain JAX, for higher derivatives and for other platforms.

They run the user's own equations, since a program no longer knows its derivative rules.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._core import tables
from jax_ext._core.checks import Shape
from jax_ext._core.roles import Kind
from jax_ext._core.spec import Arrays
from jax_ext._scan import reference
from jax_ext._scan.graph import Step
from jax_ext._scan.layout import Port
from jax_ext._scan.padding import Padding
from jax_ext._scan.spec import UNROLLED_STEPS, CellSpec, names_of
from jax_ext._sharding.operands import partitions, varying_axes, varying_over


def run(spec: CellSpec, operands: Arrays) -> Arrays:
    shape, states = spec.output_shape(operands), spec.cell.states
    left_out = names_of(states, "initial_carry")
    left_out += names_of(spec.cell.unread_inputs if spec.backward else (), "input")
    left_out += names_of(states if "entries" in operands else (), "starts")
    zeros = {name: _zeros(spec, name, shape) for name in left_out if name not in operands}
    operands = varying_over(varying_axes(operands), zeros) | operands
    if spec.backward:
        return spec.as_results(_backward(spec, operands, shape))
    return spec.as_results(_forward(spec, spec.cell.step, operands, shape))


def _zeros(spec: CellSpec, name: str, shape: Shape) -> Array:
    return jnp.zeros(spec.result_shape(name, shape), spec.role(name).dtype)


def _backward(spec: CellSpec, operands: Arrays, shape: Shape) -> Arrays:
    """It starts again from the operands, so the saved states have no part in its derivative."""
    step = spec.cell.replayed(spec.program) if spec.cell.recalled else spec.cell.step

    def expanded(name: str, array: Array) -> Array:
        """`vmap` would sum the cotangents of a rule's result that lacks one of its axes."""
        if spec.role(name).kind is Kind.PARAM or not jnp.issubdtype(array.dtype, jnp.inexact):
            return array
        sizes = (shape[a] if a in spec.mapped_axes else n for a, n in enumerate(array.shape))
        return jnp.broadcast_to(array, tuple(sizes))

    def forward(primals: Arrays) -> Arrays:
        read = {name: expanded(name, x) for name, x in primals.items() if name not in spec.saved}
        return _forward(spec, step, read, shape)

    return spec.derived_from(forward, operands)


def _forward(spec: CellSpec, step: Step, operands: Arrays, shape: Shape) -> Arrays:
    function = functools.partial(_unmapped, spec, step, shape[spec.time_axis])
    if spec.maps_channels:
        function = functools.partial(_over_channels, spec, function, shape[-1])
    for axis in spec.mapped_axes:
        function = functools.partial(_over, function, axis, shape[axis])
    return function(operands)


def _over(function: Callable[[Arrays], Arrays], axis: int, size: int, operands: Arrays) -> Arrays:
    """`vmap`, for operands that may broadcast."""
    shared = {name: x.squeeze(axis) for name, x in operands.items() if x.shape[axis] == 1}
    own = {name: x for name, x in operands.items() if name not in shared}
    return jax.vmap(lambda own: function(shared | own), axis, axis, axis_size=size)(own)


def _over_channels(
    spec: CellSpec, function: Callable[[Arrays], Arrays], channels: int, operands: Arrays
) -> Arrays:
    def by_block(name: str, array: Array) -> Array:
        blocks = spec.role(name).blocks
        return array.reshape(*array.shape[:-1], blocks, array.shape[-1] // blocks)

    results = _over(function, -1, channels, {n: by_block(n, x) for n, x in operands.items()})
    return {n: x.reshape(*x.shape[:-2], x.shape[-2] * channels) for n, x in results.items()}


def _unmapped(spec: CellSpec, step: Step, steps: int, operands: Arrays) -> Arrays:
    cell, domain = spec.cell, spec.cell.domain
    streams: list[tuple[str, Port]] = [("input", port) for port in cell.inputs]
    streams += [("output", port) for port in cell.recalled] if spec.backward else []
    padding = flags = None
    if spec.rows is not None:
        padding = Padding.of(operands["flags"], domain.time_axis, spec.reverse)
        flags = spec.rows.unblocked(operands["flags"][..., None, :, None], 0)
        of_rows = (each for each in streams if each[1].layout.axes >= spec.rows.axes)
        names = [name for prefix, port in of_rows for name in port.names(prefix)]
        operands = operands | {name: padding.replayed(operands[name]) for name in names}

    looked_up = []
    if spec.rows is not None and spec.entry_count is not None:
        entries = spec.rows.unblocked(operands["entries"][..., None, :, None], 0)
        starts = (port.unpack("starts", operands, 0) for port in cell.states)
        looked_up = [tables.looked_up(table, entries, 0) for table in starts]

    loop = _loop(
        spec,
        step,
        steps,
        [port.unpack("param", operands) for port in cell.params],
        [port.unpack("initial_carry", operands) for port in cell.states],
        [port.unpack(prefix, operands, 0) for prefix, port in streams],
        flags,
        [port.unpack("init", operands) for port in cell.states] if spec.has_inits else None,
        looked_up,
    )
    results: Arrays = {}
    if flags is not None and spec.entry_count is not None:
        ends = reference.ends(loop.next_states, flags, entries, spec.entry_count)
        for port, table in zip(cell.states, ends, strict=True):
            results |= port.pack("ends", table, 0)
    for port, output in zip(cell.outputs, loop.outputs, strict=True):
        results |= port.pack("output", output, 0)
    for port, final, states in zip(cell.states, loop.final_states, loop.states, strict=True):
        results |= port.pack("final_carry", final)
        if spec.saved[0] in spec.results:
            in_turn = jnp.flip(states, 0) if spec.reverse else states
            results |= port.pack("saved", in_turn[spec.interval :: spec.interval], 0)

    unmapped = dataclasses.replace(spec, time_axis=domain.time_axis)
    shape = domain.with_time(domain.shape, steps)
    results = {n: jnp.broadcast_to(x, unmapped.result_shape(n, shape)) for n, x in results.items()}
    if padding is not None:
        results |= {each.name: padding.zeroed(results[each.name]) for each in cell.forward.outputs}
    return results


def _loop(spec: CellSpec, step: Step, steps: int, *operands: Any) -> reference.Loop:
    """The kernel's axes are automatic. The user's equations need those that they were traced on."""
    mesh = spec.cell.mesh
    unrolls = not jax.export.is_symbolic_dim(steps) and 0 < steps <= UNROLLED_STEPS
    loop = functools.partial(
        reference.run, step, length=steps, reverse=spec.reverse, unroll=unrolls, scans_params=True
    )
    if not mesh.explicit_axes:
        return loop(*operands)
    params, states = ([partitions(x.aval) for x in each] for each in (step.params, step.states))
    inputs = [jax.P(None, *partitions(var.aval)) for var in step.inputs]
    flags = spec.rows and jax.P(None, *states[0][: len(spec.rows.var.shape)])
    looked_up = [jax.P(None, *each) for each in states if spec.entry_count is not None]
    specs = params, states, inputs, flags, states if spec.has_inits else None, looked_up
    return jax.sharding.explicit_axes(loop, axes=mesh.explicit_axes, in_sharding=specs)(*operands)
