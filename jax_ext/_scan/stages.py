"""Splits a step into what runs once, before the kernel, in it and after it."""

import collections
import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from jax_ext._scan import linearity, lowering, moves
from jax_ext._scan.axes import Axes, Placement
from jax_ext._scan.cell import Cell
from jax_ext._scan.graph import CALLS, Equation, Graph, Step, Var
from jax_ext._scan.layout import Domain, Layout
from jax_ext._scan.program import MAX_OPERATIONS, TOO_LONG
from jax_ext._scan.refusal import RefusalError

MAX_STATE_VALUES = 16


@dataclasses.dataclass(frozen=True)
class Stages:
    step: Step
    per_step: set[Var]
    """The variables that have a value for each step."""
    once: Sequence[Equation]
    before: Sequence[Equation]
    after: Sequence[Equation]
    cell: Cell | None
    """A step without a state has none."""
    sources: dict[Var, Var]
    """The step's variable that each of the cell's parameters and inputs is."""
    rows: Layout | None
    """Of an array with one value for each row."""


def split(step: Step, rows: Var | None, time_major: bool) -> Stages:
    graph = step.graph.inlined(CALLS)
    if effect := next((each for each in graph.equations if each.has_effect), None):
        raise RefusalError("has an effect, which must happen step by step", effect)
    step = dataclasses.replace(step, graph=graph.giving(graph.outputs))
    graph = step.graph
    stateful = graph.dependents(step.states)
    state_free = [each for each in graph.equations if stateful.isdisjoint(each.inputs)]
    # A rule that is not linear must see each step's cotangent, even if its operands never change.
    per_step = graph.dependents([*step.states, *step.inputs])
    for equation in state_free:
        if not (per_step.isdisjoint(equation.inputs) and linearity.has_linear_pull_back(equation)):
            per_step.update(equation.outputs)

    cell, row_layout, after = None, None, []
    sources: dict[Var, Var] = {}
    if step.states:
        kernel = _Kernel(step, stateful, per_step, rows, time_major)
        after = kernel.take_readers()
        cell, sources = kernel.finish(state_free, after)
        row_layout = None if rows is None else kernel.layout(rows)
    read_after = (var for each in after for var in each.inputs)
    needed = [var for var in (*sources.values(), *read_after, *step.outputs) if var not in stateful]
    outside = graph.giving(needed).equations
    once = [each for each in outside if per_step.isdisjoint(each.outputs)]
    before = [each for each in outside if not per_step.isdisjoint(each.outputs)]
    return Stages(step, per_step, once, before, after, cell, sources, row_layout)


class _Kernel:
    """Gathers a cell's equations, starting from those that it must have.

    An array that depends on no state may be used in several placements, as `w` is in
    `w[:, None] * w`. The kernel has a *copy* of its variable for each.
    """

    def __init__(
        self, step: Step, stateful: set[Var], per_step: set[Var], rows: Var | None, time_major: bool
    ) -> None:
        self.step, self.stateful, self.per_step = step, stateful, per_step
        self.placements: dict[Var, Placement] = {}
        self.copies: dict[Var, dict[Placement, Var]] = collections.defaultdict(dict)

        recurrent = step.graph.giving(step.next_states).equations
        self.core = [each for each in recurrent if not stateful.isdisjoint(each.inputs)]
        lowering.check_primitives(self.core)
        if sum(each.name not in moves.MOVES for each in self.core) > 2 * MAX_OPERATIONS:
            raise RefusalError(TOO_LONG)  # Early, and too long even if half of them are repeats.

        axes = Axes()
        detached = [each.between(self._detached(each.inputs), each.outputs) for each in self.core]
        axes.follow(detached)
        for pair in zip(step.states, self._detached(step.next_states), strict=True):
            axes.tie(moves.aligned(pair))
        shape = axes.find_domain(step.states, rows)
        row_axes = [] if rows is None or time_major else [n for n in rows.shape if n != 1]
        self.domain = Domain(shape, time_axis=len(row_axes))
        self.placements |= {var: axes.placement(var) for var in (*step.states, rows) if var}
        self._check_states(axes)
        pairs = zip(self.core, detached, strict=True)
        self.equations = [self._adopted(each, own, axes) for each, own in pairs]

    def layout(self, var: Var) -> Layout:
        return Layout(var, self.placements[var], self.domain)

    def _check_states(self, axes: Axes) -> None:
        states = self.step.states
        if other := next((var for var in states if not lowering.has_kernel_dtype(var)), None):
            raise RefusalError(f"the state has dtype {other.dtype}, which a kernel cannot hold")
        layouts = [self.layout(var) for var in states]
        count = sum(layout.value_count for layout in layouts)
        if jax.export.is_symbolic_dim(count) or count > MAX_STATE_VALUES:
            limit = f"{count} values for each element, and the limit is {MAX_STATE_VALUES}"
            cause = next(filter(None, map(axes.cut_by, states)), None)
            raise RefusalError(
                ("cuts the state into " if cause else "the state has ") + limit, cause
            )
        if not any(layout.is_full for layout in layouts) and not _broadcast(states):
            shapes = ", ".join(str(var.shape) for var in states)
            raise RefusalError(f"the state's shapes {shapes} do not broadcast together")

    def _detached(self, variables: Sequence[Var]) -> list[Var]:
        return [x if x in self.stateful or x.is_number else Var(x.aval) for x in variables]

    def _copy(self, var: Var, placement: Placement) -> Var:
        if var in self.stateful or var.is_number:
            return var
        copy = self.copies[var].setdefault(placement, Var(var.aval))
        self.placements[copy] = placement
        return copy

    def _adopted(self, equation: Equation, detached: Equation, axes: Axes) -> Equation:
        """The equation as the kernel has it, given how a detached twin of it lies."""
        self.placements |= {var: axes.placement(var) for var in detached.outputs}
        placements = map(axes.placement, detached.inputs)
        return detached.between([*map(self._copy, equation.inputs, placements)], detached.outputs)

    def _placed(self, detached: Equation) -> Axes | None:
        """How an equation would lie beside those taken so far, if both its passes fit there."""
        variables, axes = [*detached.inputs, *detached.outputs], Axes()
        known = [(var, self.placements[var]) for var in variables if var in self.placements]
        try:
            lowering.check_primitives([detached])
            axes.place([detached], self.domain.shape, known)
        except RefusalError:
            return None
        layouts = [Layout(var, axes.placement(var), self.domain) for var in variables]
        if not all(layout.has_at_most(MAX_STATE_VALUES) for layout in layouts):
            return None
        return axes if detached.body is None or _rule_fits(detached, layouts) else None

    def take_readers(self) -> list[Equation]:
        """Takes what it can of the work that feeds only the outputs, and returns the rest."""
        after, core = [], set(self.core)
        for equation in self.step.graph.equations:
            read = [var for var in equation.inputs if var in self.stateful]
            if not read or equation in core:
                continue
            detached = equation.between(self._detached(equation.inputs), equation.outputs)
            axes = self._placed(detached) if self.placements.keys() >= {*read} else None
            if axes is None or self._fans_out(equation, read, axes):
                after.append(equation)
            else:
                self.equations.append(self._adopted(equation, detached, axes))
        return after

    def _fans_out(self, equation: Equation, read: Sequence[Var], axes: Axes) -> bool:
        """Whether it broadcasts to more pieces, which the kernel might then have to write."""

        def pieces(var: Var) -> int:
            return math.prod(Layout(var, axes.placement(var), self.domain).pieces)

        is_join = equation.name in moves.JOINS
        return not is_join and max(map(pieces, equation.outputs)) > max(map(pieces, read))

    def _take_feeders(self, state_free: Sequence[Equation]) -> None:
        """Takes what it can of the work that its operands come from, so that XLA stores less."""
        taken = []
        for equation in reversed(state_free):
            for var in equation.outputs:
                for placement, copy in list(self.copies[var].items()):
                    if not self._is_worth_taking(equation, copy):
                        continue
                    outputs = [copy if each is var else Var(each.aval) for each in equation.outputs]
                    detached = equation.between(self._detached(equation.inputs), outputs)
                    if (axes := self._placed(detached)) is not None:
                        taken.append(self._adopted(equation, detached, axes))
                        del self.copies[var][placement]
        self.equations[:0] = reversed(taken)

    def _is_worth_taking(self, equation: Equation, result: Var) -> bool:
        is_cast = equation.name == "convert_element_type"
        if equation.name == "broadcast_in_dim" or (is_cast and equation.inputs[0].is_number):
            return True
        # Other work is cheaper outside, where it is not repeated for each step or element.
        is_whole = not self.per_step.isdisjoint(equation.inputs) and self.layout(result).is_full
        # Taking it may split its cotangent, between copies or between XLA and the kernel.
        return is_whole and equation.name != "pvary" and linearity.has_linear_pull_back(equation)

    def finish(
        self, state_free: Sequence[Equation], after: Sequence[Equation]
    ) -> tuple[Cell, dict[Var, Var]]:
        step = self.step
        state_placements = [self.placements[var] for var in step.states]
        next_states = [*map(self._copy, step.next_states, state_placements)]
        self._take_feeders(state_free)
        read_later = dict.fromkeys([*step.outputs, *(x for each in after for x in each.inputs)])
        outputs = [var for var in read_later if var in self.stateful and var in self.placements]
        sources = {copy: var for var, copies in self.copies.items() for copy in copies.values()}
        params = [copy for copy, var in sources.items() if var not in self.per_step]
        inputs = [copy for copy, var in sources.items() if var in self.per_step]
        graph = Graph([*params, *step.states, *inputs], self.equations, [*next_states, *outputs])
        cell = Cell(Step(graph, len(params), len(step.states)), self.domain, self.placements)
        return cell, sources


def _broadcast(variables: Sequence[Var]) -> bool:
    try:
        np.broadcast_shapes(*(var.shape for var in variables))
    except ValueError:
        return False
    return True


def _rule_fits(equation: Equation, layouts: Sequence[Layout]) -> bool:
    """Whether a cell that had only this equation would have both its programs."""
    inputs = [var for var in dict.fromkeys(equation.inputs) if not var.is_number]
    step = Step(Graph(inputs, [equation], equation.outputs), param_count=0, state_count=0)
    cell = Cell(step, layouts[0].domain, {each.var: each.placement for each in layouts})
    try:
        cell.full_backward()
    except Exception:  # XLA runs it instead, and meets any error of the user's rule in its turn.
        return False
    return True
