"""A cell's two kernels in plain JAX, for higher derivatives and for other platforms.

They run the user's own equations, since a program no longer knows its derivative rules.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._core.spec import Arrays, cotangent
from jax_ext._scan import reference
from jax_ext._scan.padding import Padding
from jax_ext._scan.spec import CellSpec
from jax_ext._sharding.operands import partitions


def run(spec: CellSpec, operands: Arrays) -> Arrays:
    return spec.as_results((_backward if spec.backward else _forward)(spec, operands))


def _backward(spec: CellSpec, operands: Arrays) -> Arrays:
    """It starts again from the operands, so the saved states have no part in its derivative."""
    given = {name.removeprefix("d_"): x for name, x in operands.items() if name.startswith("d_")}
    unread = {*map(cotangent, given), *spec.saved_results}
    primals = {name: x for name, x in operands.items() if name not in unread}
    shape = spec.output_shape(operands)

    def forward(moved: Arrays) -> Arrays:
        results = _forward(spec, primals | moved, shape)
        return {name: results[name] for name in given}

    results, pull_back = jax.vjp(forward, spec.moving_operands(operands))
    (gradients,) = pull_back({n: jnp.broadcast_to(x, results[n].shape) for n, x in given.items()})
    return {cotangent(name): gradient for name, gradient in gradients.items()}


def _forward(spec: CellSpec, operands: Arrays, shape: tuple[int, ...] | None = None) -> Arrays:
    shape = shape or spec.output_shape(operands)

    def expanded(array: Array) -> Array:
        sizes = (shape[a] if a in spec.mapped_axes else n for a, n in enumerate(array.shape))
        return jnp.broadcast_to(array, tuple(sizes))

    function = functools.partial(_unmapped, spec, shape[spec.time_axis])
    for axis in spec.mapped_axes:
        function = jax.vmap(function, axis, axis)
    return function(jax.tree.map(expanded, operands))


def _unmapped(spec: CellSpec, steps: int, operands: Arrays) -> Arrays:
    cell, domain = spec.cell, spec.cell.domain
    padding = flags = None
    if spec.rows is not None:
        padding = Padding.of(operands["flags"], domain.time_axis, spec.reverse)
        flags = spec.rows.unblocked(operands["flags"][..., None, :, None], 0)
        of_rows = (port for port in cell.inputs if port.layout.axes >= spec.rows.axes)
        names = [name for port in of_rows for name in port.names("input")]
        operands = operands | {name: padding.replayed(operands[name]) for name in names}

    loop = _loop(
        spec,
        steps,
        [port.unpack("param", operands) for port in cell.params],
        [port.unpack("initial_carry", operands) for port in cell.states],
        [port.unpack("input", operands, 0) for port in cell.inputs],
        flags,
        [port.unpack("init", operands) for port in cell.states] if spec.has_inits else None,
    )
    results: Arrays = {}
    for port, output in zip(cell.outputs, loop.outputs, strict=True):
        results |= port.pack("output", output, 0)
    for port, final, states in zip(cell.states, loop.final_states, loop.states, strict=True):
        in_turn = jnp.flip(states, 0) if spec.reverse else states
        results |= port.pack("saved", in_turn[spec.interval :: spec.interval], 0)
        results |= port.pack("final_carry", final)

    unmapped = dataclasses.replace(spec, program=cell.forward, time_axis=domain.time_axis)
    shape = domain.with_time(domain.shape, steps)
    results = {n: jnp.broadcast_to(x, unmapped.result_shape(n, shape)) for n, x in results.items()}
    if padding is not None:
        results |= {each.name: padding.zeroed(results[each.name]) for each in cell.forward.outputs}
    return results


def _loop(spec: CellSpec, steps: int, *operands: Any) -> reference.Loop:
    """The kernel's axes are automatic. The user's equations need those that they were traced on."""
    step, mesh = spec.cell.step, spec.cell.mesh
    loop = functools.partial(reference.run, step, length=steps, reverse=spec.reverse)
    if not mesh.explicit_axes:
        return loop(*operands)
    params, states = ([partitions(x.aval) for x in each] for each in (step.params, step.states))
    inputs = [jax.P(None, *partitions(var.aval)) for var in step.inputs]
    flags = spec.rows and jax.P(None, *states[0][: len(spec.rows.var.shape)])
    specs = params, states, inputs, flags, states if spec.has_inits else None
    return jax.sharding.explicit_axes(loop, axes=mesh.explicit_axes, in_sharding=specs)(*operands)
