"""The part of a step that runs in the kernels, and the programs for its two passes."""

import dataclasses
import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_ext import _native
from jax_ext._core.spec import Arrays, Names, cotangent
from jax_ext._scan import real_ops
from jax_ext._scan.axes import Placement
from jax_ext._scan.complex_ops import Complex
from jax_ext._scan.expression import BOOL, Value, computed_as, render
from jax_ext._scan.graph import CALLS, RULES, Graph, Step, Var
from jax_ext._scan.layout import Domain, Layout, Port, Stream, ports
from jax_ext._scan.lowering import Lowering, as_array
from jax_ext._scan.refusal import RefusalError

MAX_OPERATIONS = 2000
TOO_LONG = f"it has over {MAX_OPERATIONS:,} operations to run in the kernel"
TICKS = "ticks"
"""The input that tells the kernels how many steps there are, if no other does."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """One pass of a cell, and what its call must hold."""

    text: str
    inputs: Sequence[Stream]
    outputs: Sequence[Stream]
    constants: Sequence[Port]
    """Parameters of its own, which follow the cell's."""
    adjoints: Sequence[int] = ()
    """The states that have one, by number."""
    param_gradients: Names = ()

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.text.encode()).hexdigest()
        return f"Program({digest}, {self.inputs}, {self.outputs})"

    def constant_arrays(self) -> Arrays:
        packed = (x.pack("param", jnp.asarray(x.layout.var.literal)) for x in self.constants)
        return {name: array for arrays in packed for name, array in arrays.items()}

    def analysis(self, *, backward: bool, has_flags: bool, has_inits: bool) -> _native.Analysis:
        try:
            return _native.Analysis(self.text, backward, has_flags, has_inits)
        except ValueError as error:
            raise RefusalError(str(error)) from None

    def writing(self, names: Collection[str]) -> "Program":
        """Without its other outputs."""
        lines = self.text.splitlines()
        is_kept = (x.name in names for x in self.outputs for _ in range(x.value_count))
        text = "\n".join(line for line in lines if not line.startswith("output") or next(is_kept))
        outputs = [stream for stream in self.outputs if stream.name in names]
        return dataclasses.replace(self, text=text, outputs=outputs)


class Cell:
    def __init__(self, step: Step, domain: Domain, placements: Mapping[Var, Placement]) -> None:
        def ports_of(variables: Sequence[Var], have_steps: bool) -> list[Port]:
            layouts = [Layout(var, placements[var], domain) for var in variables]
            return ports(layouts, have_steps=have_steps)

        self.step, self.domain = step, domain
        self.params, self.states = ports_of(step.params, False), ports_of(step.states, False)
        self.inputs, self.outputs = ports_of(step.inputs, True), ports_of(step.outputs, True)
        self._operands = [*self.params, *self.states, *self.inputs]
        self._results = [*self.states, *self.outputs]
        self.mesh = jax.sharding.get_abstract_mesh()

    def __repr__(self) -> str:
        return f"Cell({self.forward})"

    @functools.cached_property
    def forward(self) -> Program:
        writer = _Writer(self, self.step.graph, [*self._operands, *self._results])
        results = writer.run()
        for port, values in zip(self.outputs, results[len(self.states) :], strict=True):
            writer.output("output", port, values)
        return writer.program(max_operations=MAX_OPERATIONS)

    def backward(self, wanted: Collection[str], given: Collection[str]) -> Program | None:
        """For these gradients from these cotangents, or `None` if none depends on them."""
        moving, seeded = self._live(wanted, given)
        if not (moving and seeded):
            return None
        with jax.sharding.use_abstract_mesh(self.mesh):
            both = self.step.graph.pull_back(moving, seeded)
        next_states = both.outputs[: len(self.states)]
        graph = Graph(both.inputs, both.equations, [*next_states, *both.outputs[-len(moving) :]])
        seeds = [self._results[index] for index in seeded]
        targets = [self._operands[index] for index in moving]
        writer = _Writer(self, graph, [*self._operands, *seeds, *self.states, *targets], seeds)
        for port, values in zip(targets, writer.run()[len(self.states) :], strict=True):
            writer.gradient(port, values)
        return writer.program()

    def full_backward(self) -> Program | None:
        """For every gradient, from every cotangent."""

        def names(prefix: str, ports: Iterable[Port]) -> list[str]:
            floats = (port for port in ports if port.layout.var.is_inexact)
            return [name for port in floats for name in port.names(cotangent(prefix))]

        wanted = names("param", self.params) + names("input", self.inputs)
        given = names("output", self.outputs) + names("final_carry", self.states)
        return self.backward(wanted + names("initial_carry", self.states), given)

    def _live(self, wanted: Collection[str], given: Collection[str]) -> tuple[list[int], list[int]]:
        """The operands and results that lie on a way from a wanted operand to a given cotangent."""

        def named(ports: Iterable[Port], names: Collection[str], prefix: str) -> set[Port]:
            return {x for x in ports if not {*x.names(cotangent(prefix))}.isdisjoint(names)}

        sources = named(self.params, wanted, "param") | named(self.inputs, wanted, "input")
        sources |= named(self.states, wanted, "initial_carry") | named(self.states, wanted, "init")
        sinks = named(self.outputs, given, "output") | named(self.states, given, "final_carry")
        graph = self.step.graph
        operands = dict(zip(self._operands, graph.inputs, strict=True))
        results = dict(zip(self._results, graph.outputs, strict=True))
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
            [index for index, port in enumerate(self._operands) if port in live],
            [index for index, port in enumerate(self._results) if port in live],
        )


class _Writer:
    """Of the program for a graph that takes a cell's operands, then the cotangents of `seeds`.

    Its first outputs are the next states. `ends` has the ports that its inputs and outputs lie as.
    """

    def __init__(
        self, cell: Cell, graph: Graph, ends: Sequence[Port], seeds: Sequence[Port] = ()
    ) -> None:
        graph = graph.inlined(CALLS | RULES)
        self.cell, self.graph, self.seeds = cell, graph.giving(graph.outputs), seeds
        placements = [port.layout.placement for port in ends]
        self.lowering = Lowering(self.graph, cell.domain, placements, pulls_back=bool(seeds))
        inherited = cell.forward.constants if seeds else []
        self.constants = ports(
            [self.lowering.layout(var) for var in self.lowering.constants],
            have_steps=False,
            first=sum(len(port.numbers) for port in (*cell.params, *inherited)),
        )
        self.leaves = {port: _leaves("param", port) for port in (*cell.params, *inherited)}
        self.leaves |= {port: _leaves("param", port) for port in self.constants}
        self.leaves |= {port: _leaves("state", port) for port in cell.states}
        self.leaves |= {port: _leaves("input", port) for port in cell.inputs}
        self.declared = [leaf for leaves in self.leaves.values() for leaf in leaves]
        self.inputs = [stream for port in cell.inputs for stream in port.streams("input")]
        if not self.inputs:
            self.declared.append(Value("input", BOOL))
            self.inputs.append(Stream(TICKS, BOOL))
        self.outputs: list[Stream] = []
        self.param_gradients: list[str] = []
        self.statements: list[tuple[str, Sequence[Value]]] = []

    def run(self) -> list[np.ndarray]:
        cell, graph = self.cell, self.graph
        operands = [
            _elements(x, self.leaves[x]) for x in (*cell.params, *cell.states, *cell.inputs)
        ]
        cotangents = [_as_cotangent(x, _elements(x, self._seed(x))) for x in self.seeds]
        given = dict(zip(graph.inputs, [*operands, *cotangents], strict=True))
        given |= {x.layout.var: _elements(x, self.leaves[x]) for x in self.constants}
        if self.seeds:
            gradients = graph.outputs[len(cell.states) :]
            self.lowering.check_terms(graph.inputs[len(operands) :], gradients)
        results = self.lowering.run(given)
        for elements in results[: len(cell.states)]:
            self.statements += (("next", [value]) for value in _values(elements))
        return results

    def _seed(self, port: Port) -> list[Value]:
        if port in self.cell.states:
            leaves = [Value("adjoint", state.dtype, (state,)) for state in self.leaves[port]]
        else:
            leaves = _leaves("input", port)
            self.inputs += port.streams(cotangent("output"))
        self.declared += leaves
        return leaves

    def output(self, prefix: str, port: Port, elements: np.ndarray) -> None:
        self.outputs += port.streams(prefix)
        stored = (real_ops.unrounded(value, port.dtype) for value in _values(elements))
        self.statements += (("output", [value]) for value in stored)

    def gradient(self, port: Port, elements: np.ndarray) -> None:
        elements = _as_cotangent(port, elements)
        if port in self.cell.inputs:
            self.output(cotangent("input"), port, elements)
            return
        keyword = "d_state" if port in self.cell.states else "d_param"
        pairs = zip(self.leaves[port], _values(elements), strict=True)
        self.statements += ((keyword, pair) for pair in pairs)
        if keyword == "d_param":
            self.param_gradients += port.names(keyword)

    def program(self, max_operations: float = np.inf) -> Program:
        rendered = render(self.declared, self.statements)
        if rendered.operations > max_operations:
            raise RefusalError(TOO_LONG)
        adjoints = [n for port in self.seeds if port in self.cell.states for n in port.numbers]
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
