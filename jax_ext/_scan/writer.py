"""Writes a program from a graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_ext._core.roles import cotangent
from jax_ext._scan import layout, real_ops
from jax_ext._scan.complex_ops import Complex
from jax_ext._scan.expression import BOOL, Value, computed_as, render
from jax_ext._scan.graph import CALLS, RULES, Graph
from jax_ext._scan.layout import Domain, Port, Stream
from jax_ext._scan.lowering import Lowering, as_array
from jax_ext._scan.program import TICKS, TOO_LONG, Program
from jax_ext._scan.refusal import RefusalError


class Ports(NamedTuple):
    """Those of a cell's operands."""

    domain: Domain
    params: Sequence[Port]
    states: Sequence[Port]
    inputs: Sequence[Port]


class Writer:
    """Of the program for a graph that takes a cell's operands, any `recalled` outputs, and the
    cotangents of `seeds`.

    It gives the next states, and then values that lie as `targets` do.
    """

    def __init__(
        self,
        ports: Ports,
        graph: Graph,
        targets: Sequence[Port],
        seeds: Sequence[Port] = (),
        recalled: Sequence[Port] = (),
        inherited: Sequence[Port] = (),
    ) -> None:
        """`inherited` are the forward program's constants."""
        graph = graph.inlined(CALLS | RULES)
        self.ports, self.graph, self.seeds = ports, graph.giving(graph.outputs), seeds
        self.operands = [*ports.params, *ports.states, *ports.inputs, *recalled]
        placements = [x.layout.placement for x in (*self.operands, *seeds, *ports.states, *targets)]
        self.lowering = Lowering(self.graph, ports.domain, placements, pulls_back=bool(seeds))
        self.constants = layout.ports(
            [self.lowering.layout(var) for var in self.lowering.constants],
            have_steps=False,
            first=sum(len(port.numbers) for port in (*ports.params, *inherited)),
        )
        self.leaves = {x: _leaves("param", x) for x in (*ports.params, *inherited, *self.constants)}
        self.leaves |= {port: _leaves("state", port) for port in ports.states}
        self.declared = [leaf for leaves in self.leaves.values() for leaf in leaves]
        self.inputs: list[Stream] = []
        read = self.graph.ancestors(self.graph.outputs)
        for port, var in zip(self.operands, self.graph.inputs, strict=False):
            if port in recalled:
                self.leaves[port] = self._input("output", port)
            elif port in ports.inputs:
                is_dropped = recalled and var not in read
                self.leaves[port] = (
                    _leaves("input", port) if is_dropped else self._input("input", port)
                )
        if not self.inputs:
            self.declared.append(Value("input", BOOL))
            self.inputs.append(Stream(TICKS, BOOL))
        self.outputs: list[Stream] = []
        self.param_gradients: list[str] = []
        self.statements: list[tuple[str, Sequence[Value]]] = []

    def run(self) -> list[np.ndarray]:
        """The values of the targets."""
        graph, count = self.graph, len(self.ports.states)
        operands = [_elements(port, self.leaves[port]) for port in self.operands]
        cotangents = [_as_cotangent(x, _elements(x, self._seed(x))) for x in self.seeds]
        given = dict(zip(graph.inputs, [*operands, *cotangents], strict=True))
        given |= {x.layout.var: _elements(x, self.leaves[x]) for x in self.constants}
        if self.seeds:
            self.lowering.check_terms(graph.inputs[len(operands) :], graph.outputs[count:])
        results = self.lowering.run(given)
        for elements in results[:count]:
            self.statements += (("next", [value]) for value in _values(elements))
        return results[count:]

    def _input(self, prefix: str, port: Port) -> list[Value]:
        leaves = _leaves("input", port)
        self.declared += leaves
        self.inputs += port.streams(prefix)
        return leaves

    def _seed(self, port: Port) -> list[Value]:
        if port not in self.ports.states:
            return self._input(cotangent("output"), port)
        leaves = [Value("adjoint", state.dtype, (state,)) for state in self.leaves[port]]
        self.declared += leaves
        return leaves

    def output(self, prefix: str, port: Port, elements: np.ndarray) -> None:
        self.outputs += port.streams(prefix)
        stored = (real_ops.unrounded(value, port.dtype) for value in _values(elements))
        self.statements += (("output", [value]) for value in stored)

    def gradient(self, port: Port, elements: np.ndarray) -> None:
        elements = _as_cotangent(port, elements)
        if port in self.ports.inputs:
            self.output(cotangent("input"), port, elements)
            return
        keyword = "d_state" if port in self.ports.states else "d_param"
        pairs = zip(self.leaves[port], _values(elements), strict=True)
        self.statements += ((keyword, pair) for pair in pairs)
        if keyword == "d_param":
            self.param_gradients += port.names(keyword)

    def program(self, max_operations: float = np.inf) -> Program:
        rendered = render(self.declared, self.statements)
        if rendered.operations > max_operations:
            raise RefusalError(TOO_LONG)
        adjoints = [n for port in self.seeds if port in self.ports.states for n in port.numbers]
        arrays = self.inputs, self.outputs, self.constants
        return Program(rendered.text, *arrays, adjoints, tuple(self.param_gradients))


def _leaves(kind: str, port: Port) -> list[Value]:
    dtype = computed_as(port.layout.var.dtype)
    return [Value(kind, dtype) for _ in range(port.layout.value_count)]


def _elements(port: Port, values: Sequence[Value]) -> np.ndarray:
    elements = [*map(Complex, values[::2], values[1::2])] if port.layout.is_complex else values
    return as_array(elements, port.layout.pieces)


def _values(elements: np.ndarray) -> list[Value]:
    return [v for x in elements.flat for v in ((x.re, x.im) if isinstance(x, Complex) else (x,))]


def _as_cotangent(port: Port, elements: np.ndarray) -> np.ndarray:
    """Between JAX's cotangent of a complex number, and those of its parts in separate arrays."""
    if port.is_packed or not port.layout.is_complex:
        return elements
    return as_array([each.conjugate() for each in elements.flat], elements.shape)
