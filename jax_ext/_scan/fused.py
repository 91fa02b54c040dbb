"""Runs a step's stages: JAX's work for all steps at once, around one kernel call."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._core import derivative
from jax_ext._core.spec import Arrays
from jax_ext._scan.call import Call
from jax_ext._scan.cell import Cell
from jax_ext._scan.graph import Environment, Equation, Var
from jax_ext._scan.layout import Layout
from jax_ext._scan.padding import Padding
from jax_ext._scan.passes import CellPass
from jax_ext._scan.program import TICKS
from jax_ext._scan.reference import time_first
from jax_ext._scan.stages import Stages
from jax_ext._sharding.operands import partitions, sharded_as


class Rows(NamedTuple):
    """What the sequence options come to."""

    starts: Sequence[Array]
    flags: Array | None
    """They have the leading axes of `xs`."""
    inits: Sequence[Array] | None
    """What later segments start from, if there can be any."""
    entries: Array | None = None
    """With `num_segments`, each step's. The last states are then tables."""
    tables: Sequence[Array] = ()
    """What marked segments start from. Their entries follow the batch axes."""

    def padding(self, call: Call) -> Padding | None:
        if self.flags is None:
            return None
        return Padding.of(self.flags, call.time_axis, call.reverse)


def forward_pass(call: Call, cell: Cell, flags: Layout | None, has_inits: bool) -> CellPass:
    domain = cell.domain
    summed = [*cell.params, *(cell.states if has_inits else ())]
    own_axes = {axis for port in summed if port.layout.var.is_inexact for axis in port.layout.axes}
    row_axes = sorted(own_axes - {len(domain.shape) - 1})
    return CellPass.forward_of(
        cell,
        call.length,
        domain.shape[domain.time_axis :],
        rows=flags,
        has_inits=has_inits,
        entry_count=None if flags is None else call.num_segments,
        time_axis=domain.time_axis,
        reverse=call.reverse,
        implementation=call.implementation,
        group_axes=tuple(axis + (axis >= domain.time_axis) for axis in row_axes),
    )


def run(
    call: Call, stages: Stages, params: Sequence[Array], inputs: Sequence[Array], rows: Rows
) -> tuple[Sequence[Array], Sequence[Array]]:
    """The final states and the outputs."""
    step, cell, padding = stages.step, stages.cell, rows.padding(call)
    values = Environment(zip([*step.params, *step.inputs], [*params, *inputs], strict=True))
    values.run(stages.once)
    steps = _AllSteps(
        call, stages, padding, partitions(inputs[0])[call.time_axis] if inputs else None
    )
    # The kernel skips padding by itself, so only JAX needs it replayed.
    replayed = Environment(values)
    if padding is not None:
        replayed.update((var, padding.replayed(values[var])) for var in step.inputs)
    computed = steps.run(stages.before, replayed)
    values |= computed

    finals: Sequence[Array] = []
    is_zeroed: Sequence[Var] = []
    if cell is not None:
        finals, outputs = steps.in_kernel(cell, values, rows)
        computed |= zip(cell.step.outputs, outputs, strict=True)
        is_zeroed = [] if stages.after else cell.step.outputs
    replayed |= computed
    values |= computed | steps.run(stages.after, replayed)

    def output(var: Var) -> Array:
        array = values[var] if var in stages.per_step else steps.repeated(var, values[var])
        return array if padding is None or var in is_zeroed else padding.zeroed(array)

    return finals, [output(var) for var in step.outputs]


@dataclasses.dataclass(frozen=True)
class _AllSteps:
    call: Call
    stages: Stages
    padding: Padding | None
    time_partition: Any
    """How an explicit mesh cuts time."""

    def time_axis(self, var: Var) -> int:
        return min(self.call.time_axis, len(var.shape))

    def partitions(self, var: Var) -> jax.P:
        own, axis = partitions(var.aval), self.time_axis(var)
        return jax.P(*own[:axis], self.time_partition, *own[axis:])

    def repeated(self, var: Var, value: Any) -> Array:
        return jax.vmap(lambda _: value, out_axes=self.time_axis(var))(self._ticks())

    def _ticks(self) -> Array:
        sharding = None if self.time_partition is None else jax.P(self.time_partition)
        return jnp.zeros(self.call.length, bool, out_sharding=sharding)

    def run(self, equations: Sequence[Equation], values: Environment) -> dict[Var, Array]:
        """The results of some equations. XLA drops those that nothing reads."""
        results: dict[Var, Array] = {}
        for at_once, group in itertools.groupby(equations, lambda each: each.survives_vmap):
            results |= self._mapped(list(group), Environment(values | results), at_once)
        return results

    def _mapped(
        self, equations: Sequence[Equation], values: Environment, at_once: bool
    ) -> dict[Var, Array]:
        per_step = self.stages.per_step
        results = [var for equation in equations for var in equation.outputs]
        read = dict.fromkeys(var for each in equations for var in each.inputs if var in values)
        mapped = [var for var in read if var in per_step]
        fixed = {var: values[var] for var in read if var not in per_step}
        if self.padding is not None:
            fixed = {var: self.padding.guarded(value) for var, value in fixed.items()}

        def one_step(tick: Array, operands: Sequence[Array]) -> list[Array]:
            own = Environment(fixed | dict(zip(mapped, operands, strict=True)))
            for equation in equations:
                given = own.of(equation.inputs)
                if per_step.isdisjoint(equation.inputs):
                    # Its derivative rule must see each step, so `vmap` must not run it just once.
                    given = [jnp.where(tick, each, each) for each in given]
                own.update(zip(equation.outputs, equation.bind(*given), strict=True))
            return own.of(results)

        in_axes, out_axes = [*map(self.time_axis, mapped)], [*map(self.time_axis, results)]
        if at_once:
            arrays = jax.vmap(one_step, (0, in_axes), out_axes)(self._ticks(), values.of(mapped))
        else:
            steps = time_first(self._ticks(), 0), [*map(time_first, values.of(mapped), in_axes)]
            stacked = jax.lax.map(lambda own: one_step(*own), steps)
            arrays = [*map(self._with_time_in_place, results, stacked)]
        return dict(zip(results, arrays, strict=True))

    def _with_time_in_place(self, var: Var, stacked: Array) -> Array:
        array = jnp.moveaxis(stacked, 0, self.time_axis(var))
        return array if self.time_partition is None else jax.reshard(array, self.partitions(var))

    def in_kernel(
        self, cell: Cell, values: Environment, rows: Rows
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        step = cell.step
        params, inputs = (
            [jnp.asarray(values[self.stages.sources[var]]) for var in variables]
            for variables in (step.params, step.inputs)
        )
        specs = (
            [*map(self.call.carry_partitions, step.states)],
            [*map(self.partitions, step.outputs)],
        )
        return sharded_as(specs, functools.partial(self._call, cell), params, inputs, rows)

    def _call(
        self, cell: Cell, params: Sequence[Array], inputs: Sequence[Array], rows: Rows
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        domain = cell.domain
        operands: Arrays = {}
        for port, array in zip(cell.inputs, inputs, strict=True):
            operands |= port.pack("input", array, self.time_axis(port.layout.var))
        if not inputs:
            shape = domain.with_time([1] * len(domain.shape), self.call.length)
            operands[TICKS] = jnp.zeros(shape, bool)
        for port, array in zip(cell.params, params, strict=True):
            operands |= port.pack("param", array)
        operands |= cell.forward.constant_arrays()
        for port, array in zip(cell.states, rows.starts, strict=True):
            starts = port.pack("initial_carry", array).items()
            operands |= {n: jnp.broadcast_to(x, domain.with_time(domain.shape)) for n, x in starts}
        for port, array in zip(cell.states, rows.inits or (), strict=False):
            operands |= port.pack("init", array)
        layout = None
        if rows.flags is not None and (layout := self.stages.rows):
            operands["flags"] = layout.blocked(rows.flags, self.call.time_axis)[..., 0, :, 0]

        axis = None if rows.entries is None else len(self.call.batch or ())
        if rows.entries is not None and layout:
            operands["entries"] = layout.blocked(rows.entries, self.call.time_axis)[..., 0, :, 0]
            whole = domain.with_time(domain.shape, self.call.num_segments)
            for port, array in zip(cell.states, rows.tables, strict=False):
                tables = port.pack("starts", array, axis).items()
                operands |= {name: jnp.broadcast_to(x, whole) for name, x in tables}

        spec = forward_pass(self.call, cell, layout, has_inits=rows.inits is not None)
        results = derivative.run(spec, operands)
        if layout and self.stages.after:
            padding = Padding.of(operands["flags"], domain.time_axis, self.call.reverse)
            results |= {x.name: padding.replayed(results[x.name]) for x in cell.forward.outputs}
        return (
            [port.unpack(spec.last_states, results, axis) for port in cell.states],
            [x.unpack("output", results, self.time_axis(x.layout.var)) for x in cell.outputs],
        )
