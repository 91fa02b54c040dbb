"""Cells that carry tangents beside their states, for forward mode and second derivatives.

Both kinds come from the step's pull-back. So they follow its rules, and read only what it does.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._core import linear_map
from jax_ext._core.roles import Kind, cotangent
from jax_ext._core.spec import Arrays, Names, Pairing, Run
from jax_ext._scan.cell import Cell, Indices
from jax_ext._scan.graph import Graph, Step
from jax_ext._scan.layout import Port
from jax_ext._scan.linearity import has_linear_pull_back
from jax_ext._scan.program import TICKS
from jax_ext._scan.refusal import RefusalError
from jax_ext._scan.spec import CellSpec


class _Twin(NamedTuple):
    """What a derived cell's port stands for: one of the first cell's, or its tangent."""

    port: Port
    is_tangent: bool


_Values = dict[_Twin, Array]


class _Derived(NamedTuple):
    cell: Cell
    params: Sequence[_Twin]
    states: Sequence[_Twin]
    inputs: Sequence[_Twin]
    outputs: Sequence[_Twin]


def pushed_forward(
    spec: CellSpec, operands: Arrays, tangents: Arrays, results: Names, run: Run
) -> Arrays:
    live = spec.cell.live([*map(cotangent, tangents)], [*map(cotangent, results)])
    if not all(live):
        return {}
    if not _is_linear(spec.cell, live[0]):
        raise TypeError(
            "can't apply forward-mode autodiff (jvp) to a step with a custom_vjp that is not linear"
        )
    slopes = _run(spec, _derived(spec.cell, _tangent, *live), operands, tangents, run)[1]
    return {name: slope for name, slope in slopes.items() if name in results}


def pairing(spec: CellSpec, moving: Names, run: Run) -> Pairing | None:
    """`None` if the kernels cannot take the derivative of this backward pass."""
    cell, live = spec.cell, (tuple(spec.program.moving), tuple(spec.program.seeded))
    # A pair's rule is not the derivative of its values, so it says nothing of their tangents.
    has_rule = any(equation.has_backward_rule for equation in cell.step.graph.equations)
    if (cell.is_derived and has_rule) or not _is_linear(cell, live[0]):
        return None
    prefixes = {"param": cell.params, "input": cell.inputs, "output": cell.recalled}
    moved = [x for n, ports in prefixes.items() for x in ports if {*x.names(n)} & {*moving}]
    try:
        both = _derived(cell, _pair, *live, tuple(map(_read(cell).index, moved)))
        for each in (both.cell, _derived(cell, _tangent, *live).cell):
            spec.analysis(each.forward, backward=False)
            if (backward := each.full_backward()) is not None:
                spec.analysis(backward, backward=True)
    except RefusalError:
        return None

    def paired(operands: Arrays, tangents: Arrays, results: Names) -> tuple[Arrays, Arrays]:
        values, slopes = _run(spec, both, operands, tangents, run)
        return values, {name: slopes[name] for name in results if name in slopes}

    return paired


def _is_linear(cell: Cell, moving: Indices) -> bool:
    """Whether the pull-back to these operands is linear in its cotangents."""
    graph = cell.step.graph
    moved = graph.dependents(graph.inputs[index] for index in moving)
    passed = (each for each in graph.equations if not moved.isdisjoint(each.inputs))
    with jax.sharding.use_abstract_mesh(cell.mesh):
        return all(map(has_linear_pull_back, passed))


def _read(cell: Cell) -> list[Port]:
    """What the pull-back takes before its cotangents."""
    return [*cell.operands, *cell.recalled]


_Recipe = tuple[Sequence[_Twin], Sequence[_Twin], Callable[[_Values], _Values]]
"""A derived step's operands, its outputs, and the step, which gives its next states too."""


def _tangent(cell: Cell, moving: Indices, seeded: Indices) -> _Recipe:
    operands = [_Twin(x, False) for x in _read(cell) if x not in cell.unread_inputs]
    operands += [_Twin(cell.operands[index], True) for index in moving]
    outputs = [_Twin(cell.results[index], True) for index in seeded if index >= len(cell.states)]
    return operands, outputs, functools.partial(_tangent_step, cell, moving, seeded)


def _tangent_step(cell: Cell, moving: Indices, seeded: Indices, values: _Values) -> _Values:
    graph, count = cell.pull_back(moving, seeded), len(cell.states)
    primals = [_value(values, _Twin(port, False)) for port in _read(cell)]
    seeds = [_Twin(cell.results[index], True) for index in seeded]
    zeros = [_value({}, seed) for seed in seeds]
    transposed = jax.linear_transpose(lambda given: graph(*primals, *given)[count:], zeros)
    (slopes,) = transposed([_value(values, _Twin(cell.operands[i], True)) for i in moving])
    states = zip(cell.states, graph(*primals, *zeros), strict=False)
    return {_Twin(port, False): x for port, x in states} | dict(zip(seeds, slopes, strict=True))


def _pair(cell: Cell, moving: Indices, seeded: Indices, moved: Indices) -> _Recipe:
    """Its pull-back is the derivative of the cell's own, along the tangents of those `moved`.

    Each tangent's cotangent is the cell's adjoint, and each value's is that adjoint's tangent.
    Differentiating the tangent's step would give the same only if the Hessian were symmetric, which
    a surrogate gradient or `stop_gradient` need not leave it.
    """
    read, count = _read(cell), len(cell.states)
    states = [port for port in cell.states if port.layout.var.is_inexact]
    wanted, seeds = [read[index] for index in moving], [cell.results[index] for index in seeded]
    operands = [_Twin(x, False) for x in read if x in wanted or x not in cell.unread_inputs]
    operands += [_Twin(port, True) for port in (*states, *(read[index] for index in moved))]
    outputs = [_Twin(x, kind) for x in seeds if x not in states for kind in (False, True)]
    results = [twin for twin in operands if twin.port in cell.states] + outputs
    graph = cell.pull_back(moving, seeded)

    def advance(*given: Array) -> list[Array]:
        values = dict(zip(operands, given, strict=True))
        primals = [_value(values, _Twin(port, False)) for port in cell.operands]
        own = dict(zip(cell.results, cell.step.graph(*primals), strict=True))
        stepped = {twin: own[twin.port] for twin in results}  # Nothing reads the outputs.
        if cell.recalled:
            pairs = zip(cell.states, cell.recalled, strict=True)
            kinds = [(x, y, kind) for x, y in pairs for kind in (False, True)]
            stepped |= {_Twin(x, kind): _value(values, _Twin(y, kind)) for x, y, kind in kinds}
        else:
            sources = sorted({*moved, *map(read.index, states)})
            sinks = tuple(map(cell.results.index, states))
            stepped |= _tangent_step(cell, tuple(sources), sinks, values)
        return [stepped[twin] for twin in results]

    def backward(given: Sequence[Array], cotangents: Sequence[Array]) -> tuple[Any, ...]:
        values = dict(zip(operands, given, strict=True))
        adjoints = dict(zip(results, cotangents, strict=True))
        starts = {index: _value(values, _Twin(x, False)) for index, x in enumerate(read)}
        directions = {i: values[t] for i, x in enumerate(read) if (t := _Twin(x, True)) in values}
        gradients, slopes = jax.jvp(
            lambda moved, seeded: graph(*(starts | moved).values(), *seeded)[count:],
            (
                {index: starts[index] for index in directions},
                [adjoints[_Twin(x, True)] for x in seeds],
            ),
            (directions, [adjoints[_Twin(port, False)] for port in seeds]),
        )
        pulled = {(port, False): slope for port, slope in zip(wanted, slopes, strict=True)}
        pulled |= {(x, True): g for x, g in zip(wanted, gradients, strict=True) if x in states}
        return tuple(map(pulled.get, operands))

    rule = jax.custom_vjp(advance)
    rule.defvjp(lambda *given: (advance(*given), given), backward)

    def step(values: _Values) -> _Values:
        return dict(zip(results, rule(*map(values.get, operands)), strict=True))

    return operands, outputs, step


def _value(values: _Values, twin: _Twin) -> Array:
    """One that is left out is 0, or is not read."""
    if twin in values:
        return values[twin]
    aval = twin.port.layout.var.aval
    return linear_map.zeros(aval.update(weak_type=False))


_derived_cells: weakref.WeakKeyDictionary[Cell, dict[Any, _Derived]] = weakref.WeakKeyDictionary()


def _derived(cell: Cell, recipe: Callable[..., _Recipe], *settings: Indices) -> _Derived:
    known = _derived_cells.setdefault(cell, {})
    if (recipe, settings) not in known:
        with jax.sharding.use_abstract_mesh(cell.mesh):
            known[recipe, settings] = _traced(cell, *recipe(cell, *settings))
    return known[recipe, settings]


def _traced(
    cell: Cell,
    operands: Sequence[_Twin],
    outputs: Sequence[_Twin],
    step: Callable[[_Values], _Values],
) -> _Derived:
    params, states = ([x for x in operands if x.port in own] for own in (cell.params, cell.states))
    inputs = [twin for twin in operands if twin not in (*params, *states)]
    taken, given = [*params, *states, *inputs], [*states, *outputs]
    graph = Graph.traced(
        lambda *values: [*map(step(dict(zip(taken, values, strict=True))).get, given)],
        (twin.port.layout.var.aval for twin in taken),
    )
    ends = zip([*graph.inputs, *graph.outputs], [*taken, *given], strict=True)
    placements = {var: twin.port.layout.placement for var, twin in ends}
    own = Cell(Step(graph, len(params), len(states)), cell.domain, placements, is_derived=True)
    return _Derived(own, params, states, inputs, outputs)


def _run(
    spec: CellSpec, derived: _Derived, operands: Arrays, tangents: Arrays, run: Run
) -> tuple[Arrays, Arrays]:
    """The values and the tangents that a derived cell gives, by the first cell's names."""
    cell, shape = derived.cell, spec.output_shape(operands | tangents)

    def names(prefix: str, ports: Sequence[Port], twins: Sequence[_Twin]) -> list[Any]:
        return [
            (new, old, twin.is_tangent)
            for port, twin in zip(ports, twins, strict=True)
            for new, old in zip(
                port.names(prefix),
                twin.port.names("output" if twin.port in spec.cell.outputs else prefix),
                strict=True,
            )
        ]

    renamed = {name: operands[name] for name in ("flags", "entries", TICKS) if name in operands}
    if cell.inputs:
        renamed.pop(TICKS, None)
    taken = names("param", cell.params, derived.params) + names(
        "input", cell.inputs, derived.inputs
    )
    taken += names("init", cell.states, derived.states) if spec.has_inits else []
    taken += names("initial_carry", cell.states, derived.states)
    for new, old, is_tangent in taken + names("starts", cell.states, derived.states):
        if old in (given := tangents if is_tangent else operands):
            renamed[new] = given[old]
        elif old in operands and spec.role(old).kind is not Kind.ROWS:
            renamed[new] = jnp.zeros_like(operands[old])
    renamed |= spec.constants_of(cell.forward)

    results = run(spec.for_cell(cell, renamed, shape), renamed)
    made = names("output", cell.outputs, derived.outputs)
    made += names(spec.last_states, cell.states, derived.states)
    values, slopes = ({o: results[n] for n, o, own in made if own == kind} for kind in (0, 1))
    return values, slopes
