"""The part of a step that runs in the kernels, and the programs for its two passes."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import jax

from jax_ext._core.roles import cotangent
from jax_ext._scan import recall
from jax_ext._scan.axes import Placement
from jax_ext._scan.graph import Graph, Step, Var
from jax_ext._scan.layout import Domain, Layout, Port, ports
from jax_ext._scan.program import MAX_OPERATIONS, Program
from jax_ext._scan.writer import Ports, Writer

Indices = tuple[int, ...]
FIRST_STATES = ("initial_carry", "init", "starts")
_LAST_STATES = ("final_carry", "ends")
"""The prefixes of the operands that a state may start from, and of the results that it ends in."""


class Cell:
    def __init__(
        self,
        step: Step,
        domain: Domain,
        placements: Mapping[Var, Placement],
        *,
        is_derived: bool = False,
    ) -> None:
        """One that is derived from a user's step may be longer than that is allowed to be."""

        def ports_of(variables: Sequence[Var], have_steps: bool) -> list[Port]:
            layouts = [Layout(var, placements[var], domain) for var in variables]
            return ports(layouts, have_steps=have_steps)

        self.step, self.domain = step, domain
        self.params, self.states = ports_of(step.params, False), ports_of(step.states, False)
        self.inputs, self.outputs = ports_of(step.inputs, True), ports_of(step.outputs, True)
        self.operands = [*self.params, *self.states, *self.inputs]
        self.results = [*self.states, *self.outputs]
        self._ports = Ports(domain, self.params, self.states, self.inputs)
        self.is_derived = is_derived
        self.mesh = jax.sharding.get_abstract_mesh()
        self._recalling = functools.cache(functools.partial(recall.pull_back, step))
        self._backward_programs: dict[tuple[Indices, Indices], Program] = {}

    def __repr__(self) -> str:
        return f"Cell({self.forward})"

    @functools.cached_property
    def forward(self) -> Program:
        writer = Writer(self._ports, self.step.graph, self.outputs)
        for port, values in zip(self.outputs, writer.run(), strict=True):
            writer.output("output", port, values)
        return writer.program(max_operations=math.inf if self.is_derived else MAX_OPERATIONS)

    def backward(self, wanted: Collection[str], given: Collection[str]) -> Program | None:
        """For these gradients from these cotangents, or `None` if none depends on them."""
        live = self.live(wanted, given)
        if all(live) and live not in self._backward_programs:
            with jax.sharding.use_abstract_mesh(self.mesh):
                self._backward_programs[live] = self._backward(*live)
        return self._backward_programs.get(live)

    def full_backward(self) -> Program | None:
        """For every gradient, from every cotangent."""
        return self.backward(*self._all_cotangents())

    def replayed(self, backward: Program) -> Step:
        """A step whose pull-back is that of a backward program which recalls its states."""
        live = tuple(backward.moving), tuple(backward.seeded)
        with jax.sharding.use_abstract_mesh(self.mesh):
            return recall.replayed(self.step, self._recalling(*live), *live)

    def pull_back(self, moving: Indices, seeded: Indices) -> Graph:
        """From the operands, any recalled states and the `seeded` results' cotangents, to the next
        states and the `moving` operands' gradients."""
        if self.recalled:
            return self._recalling(moving, seeded)
        both = self.step.graph.pull_back(moving, seeded)
        outputs = [*both.outputs[: len(self.states)], *both.outputs[-len(moving) :]]
        return Graph(both.inputs, both.equations, outputs).giving(outputs)

    def _backward(self, moving: Indices, seeded: Indices) -> Program:
        graph = self.pull_back(moving, seeded)
        seeds = [self.results[index] for index in seeded]
        targets = [self.operands[index] for index in moving]
        writer = Writer(self._ports, graph, targets, seeds, self.recalled, self.forward.constants)
        for port, values in zip(targets, writer.run(), strict=True):
            writer.gradient(port, values)
        return dataclasses.replace(writer.program(), moving=moving, seeded=seeded)

    @property
    def recalled(self) -> Sequence[Port]:
        """The output that each state is, if the backward pass reads those. Else it recomputes."""
        return self._state_outputs if self.unread_inputs else []

    @functools.cached_property
    def unread_inputs(self) -> Sequence[Port]:
        """Those that recalling spares the backward pass, if they are as large as the states."""
        live = self.live(*self._all_cotangents())
        if not (self._state_outputs and all(live)):
            return []
        # A gradient that does not exist is an error only where it is wanted.
        with contextlib.suppress(Exception), jax.sharding.use_abstract_mesh(self.mesh):
            graph = self._recalling(*live)
            read = graph.ancestors(graph.outputs)
            pairs = zip(self.operands, graph.inputs, strict=False)
            unread = [port for port, var in pairs if port in self.inputs and var not in read]
            if _bytes(unread) >= _bytes(self._state_outputs) > 0:
                return unread
        return []

    @functools.cached_property
    def _state_outputs(self) -> Sequence[Port]:
        outputs, states = {port.layout.var: port for port in self.outputs}, self.step.next_states
        are_outputs = len(outputs.keys() & states) == len(states)
        return [outputs[var] for var in states] if are_outputs else []

    def _all_cotangents(self) -> tuple[list[str], list[str]]:
        """Of the operands, and of the results."""

        def names(prefix: str, ports: Iterable[Port]) -> list[str]:
            floats = (port for port in ports if port.layout.var.is_inexact)
            return [name for port in floats for name in port.names(cotangent(prefix))]

        wanted = names("param", self.params) + names("input", self.inputs)
        given = names("output", self.outputs) + names("final_carry", self.states)
        return wanted + names("initial_carry", self.states), given

    def live(self, wanted: Collection[str], given: Collection[str]) -> tuple[Indices, Indices]:
        """The operands and results that lie on a way from a wanted operand to a given cotangent."""

        def named(ports: Iterable[Port], names: Collection[str], prefix: str) -> set[Port]:
            return {x for x in ports if not {*x.names(cotangent(prefix))}.isdisjoint(names)}

        sources = named(self.params, wanted, "param") | named(self.inputs, wanted, "input")
        sources = sources.union(*(named(self.states, wanted, each) for each in FIRST_STATES))
        sinks = named(self.outputs, given, "output")
        sinks = sinks.union(*(named(self.states, given, each) for each in _LAST_STATES))
        graph = self.step.graph
        operands = dict(zip(self.operands, graph.inputs, strict=True))
        results = dict(zip(self.results, graph.outputs, strict=True))
        floats = [port for port in self.states if port.layout.var.is_inexact]
        for _ in floats:
            moved = graph.dependents(operands[port] for port in sources)
            needed = graph.ancestors(results[port] for port in sinks)
            sources |= {port for port in floats if results[port] in moved}
            sinks |= {port for port in floats if operands[port] in needed}
        moved = graph.dependents(operands[port] for port in sources)
        needed = graph.ancestors(results[port] for port in sinks)
        live = sources & sinks
        live |= {x for x in (*self.params, *self.inputs) if x in sources and operands[x] in needed}
        live |= {x for x in self.outputs if x in sinks and results[x] in moved}
        return (
            tuple(index for index, port in enumerate(self.operands) if port in live),
            tuple(index for index, port in enumerate(self.results) if port in live),
        )


def _bytes(streamed: Iterable[Port]) -> int:
    """For each step and element."""
    streams = (x for port in streamed if port.is_packed for x in port.streams(""))
    return sum(x.dtype.itemsize * x.blocks * x.interleaved for x in streams)
