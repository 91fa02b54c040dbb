"""A jaxpr in a form that can be cut up and put together again. Only this file reads jaxprs."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend import core, source_info_util

from jax_ext._core.checks import Shape

CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
"""The primitives that only call a jaxpr, and the parameter that holds it."""
RULES = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The same for those that also have a derivative of their own."""
_BACKWARD_RULES = ("custom_vjp_call", "call_hi_primitive")
_RBG_KEYS = {"key<rbg>", "key<urbg>"}


@dataclasses.dataclass(frozen=True, eq=False)
class Var:
    aval: ShapedArray
    literal: Any = None
    """Its value, if no equation and no caller gives it one."""

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def dtype(self) -> np.dtype:
        return self.aval.dtype

    @property
    def is_inexact(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.inexact)

    @property
    def is_number(self) -> bool:
        """Whether it is a literal that a program can spell out."""
        return self.literal is not None and not self.shape


class Environment(dict[Var, Any]):
    def __missing__(self, var: Var) -> Any:
        if var.literal is None:
            raise KeyError(var)
        return var.literal

    def of(self, variables: Iterable[Var]) -> list[Any]:
        return [self[var] for var in variables]

    def run(self, equations: Iterable["Equation"]) -> None:
        for equation in equations:
            results = equation.bind(*self.of(equation.inputs))
            self.update(zip(equation.outputs, results, strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class Equation:
    origin: core.JaxprEqn
    inputs: Sequence[Var]
    outputs: Sequence[Var]
    body: "Graph | None"
    """What a call or a rule computes."""

    @property
    def name(self) -> str:
        return self.origin.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.origin.params

    @property
    def source(self) -> str:
        """The user's file, line and function."""
        return source_info_util.summarize(self.origin.source_info)

    @property
    def has_effect(self) -> bool:
        return any(type(effect).__name__ != "NamedAxisEffect" for effect in self.origin.effects)

    @property
    def has_backward_rule(self) -> bool:
        """Whether it is or holds a `custom_vjp`, whose pull-back need not be linear."""
        return any(each.primitive.name in _BACKWARD_RULES for each in _within(self.origin))

    @property
    def survives_vmap(self) -> bool:
        """`vmap` changes the draws of some keys, and foreign code needs a method for it."""
        return all(map(_survives_vmap, _within(self.origin)))

    def bind(self, *operands: Any, **changed_params: Any) -> Sequence[Array]:
        primitive, info = self.origin.primitive, self.origin.source_info
        names = source_info_util.current_name_stack() + info.name_stack
        params = primitive.get_bind_params(self.params | changed_params)
        place = source_info_util.user_context(info.traceback, name_stack=names)
        with place, self.origin.ctx.manager:
            results = primitive.bind(*operands, **params)
        return results if primitive.multiple_results else [results]

    def between(self, inputs: Sequence[Var], outputs: Sequence[Var]) -> Self:
        return dataclasses.replace(self, inputs=inputs, outputs=outputs)

    def called_by(self, caller: "Equation | None") -> Self:
        """Inside one of JAX's own functions, it stands at the user's line that calls that."""
        if caller is None or self.source:
            return self
        origin = self.origin.replace(source_info=caller.origin.source_info)
        return dataclasses.replace(self, origin=origin)

    def alone(self) -> "Graph":
        """This equation on operands of its own. Each is a new variable, even if two were one."""
        inputs = [var if var.is_number else Var(var.aval) for var in self.inputs]
        operands = [var for var in inputs if not var.is_number]
        return Graph(operands, [self.between(inputs, self.outputs)], self.outputs)


def _within(equation: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """It, and all that it holds."""
    yield equation
    for jaxpr in core.jaxprs_in_params(equation.params):
        for inner in jaxpr.eqns:
            yield from _within(inner)


def _survives_vmap(equation: core.JaxprEqn) -> bool:
    dtypes = (str(getattr(atom.aval, "dtype", None)) for atom in equation.invars)
    if equation.primitive.name == "rng_bit_generator" or not _RBG_KEYS.isdisjoint(dtypes):
        return False
    return equation.params.get("vmap_method", "needs none") is not None


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    inputs: Sequence[Var]
    equations: Sequence[Equation]
    outputs: Sequence[Var]

    @classmethod
    def of(cls, traced: Any, *, takes_constants: bool = False) -> "Graph":
        """From a jaxpr. Its constants become literals, or else the first inputs."""
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        known = {
            var: Var(var.aval, None if takes_constants else value)
            for var, value in zip(jaxpr.constvars, constants, strict=True)
        }

        def converted(atom: Any) -> Var:
            aval: ShapedArray = atom.aval
            is_literal = isinstance(atom, core.Literal)
            return Var(aval, atom.val) if is_literal else known.setdefault(atom, Var(aval))

        def convert(atoms: Sequence[Any]) -> list[Var]:
            return [converted(atom) for atom in atoms]

        def equation(origin: core.JaxprEqn) -> Equation:
            key = (CALLS | RULES).get(origin.primitive.name)
            body = None if key is None else cls.of(origin.params[key])
            return Equation(origin, convert(origin.invars), convert(origin.outvars), body)

        inputs = convert([*jaxpr.constvars, *jaxpr.invars] if takes_constants else jaxpr.invars)
        return cls(inputs, [equation(each) for each in jaxpr.eqns], convert(jaxpr.outvars))

    @classmethod
    def traced(cls, function: Callable[..., Sequence[Any]], avals: Iterable[Any]) -> "Graph":
        return cls.of(jax.make_jaxpr(function)(*avals))

    def __call__(self, *operands: Any) -> list[Any]:
        environment = Environment(zip(self.inputs, operands, strict=True))
        environment.run(self.equations)
        return environment.of(self.outputs)

    def inlined(self, names: Collection[str]) -> "Graph":
        """With the bodies of these primitives in their places."""
        equations: list[Equation] = []

        def splice(graph: Graph, operands: Sequence[Var], caller: Equation | None) -> list[Var]:
            renamed = dict(zip(graph.inputs, operands, strict=True))
            for equation in (each.called_by(caller) for each in graph.equations):
                inputs = [renamed.get(var, var) for var in equation.inputs]
                if equation.body is not None and equation.name in names:
                    outputs = splice(equation.body, inputs, equation)
                else:
                    outputs = [Var(var.aval) for var in equation.outputs]
                    equations.append(equation.between(inputs, outputs))
                renamed.update(zip(equation.outputs, outputs, strict=True))
            return [renamed.get(var, var) for var in graph.outputs]

        outputs = splice(self, self.inputs, None)
        return Graph(self.inputs, equations, outputs)

    def giving(self, outputs: Sequence[Var]) -> "Graph":
        """With these outputs, and only the equations that they need."""
        needed = self.ancestors(outputs)
        equations = [each for each in self.equations if not needed.isdisjoint(each.outputs)]
        return Graph(self.inputs, equations, outputs)

    def ancestors(self, variables: Iterable[Var]) -> set[Var]:
        """Those given, and all that they depend on."""
        found = set(variables)
        for equation in reversed(self.equations):
            if not found.isdisjoint(equation.outputs):
                found.update(equation.inputs)
        return found

    def dependents(self, variables: Iterable[Var]) -> set[Var]:
        """Those given, and all that depend on them."""
        found = set(variables)
        for equation in self.equations:
            if not found.isdisjoint(equation.inputs):
                found.update(equation.outputs)
        return found

    def pull_back(
        self, moving: Sequence[int], seeded: Sequence[int], *, shares_results: bool = False
    ) -> "Graph":
        """This graph and its derivative, by JAX's own rules and the user's.

        It also takes cotangents of the `seeded` outputs, and also gives the `moving` inputs' ones.
        With `shares_results`, its results are those that the rules compute for the derivative.
        """

        def derivative(function: Any, starts: Any, given: Any) -> Any:
            _, pull_back, results = jax.vjp(function, *starts, has_aux=True)
            return results if shares_results else None, pull_back(given)

        return self._with(derivative, moving, seeded, [self.outputs[index] for index in seeded])

    def push_forward(self, moving: Sequence[int], seeded: Sequence[int]) -> "Graph":
        """The same from the inputs' tangents to the outputs'."""

        def derivative(function: Any, starts: Any, given: Any) -> Any:
            return None, jax.jvp(function, starts, given, has_aux=True)[1]

        return self._with(derivative, moving, seeded, [self.inputs[index] for index in moving])

    def _with(
        self,
        derivative: Callable[..., tuple[Sequence[Array] | None, Sequence[Array]]],
        moving: Sequence[int],
        seeded: Sequence[int],
        seeds: Sequence[Var],
    ) -> "Graph":
        def both(*values: Array) -> list[Array]:
            operands, given = values[: len(self.inputs)], list(values[len(self.inputs) :])

            def seeded_results(*moved: Array) -> tuple[list[Array], list[Array]]:
                replaced = dict(enumerate(operands)) | dict(zip(moving, moved, strict=True))
                results = self(*replaced.values())
                return [results[index] for index in seeded], results

            results, derived = derivative(seeded_results, [operands[i] for i in moving], given)
            return [*(results or self(*operands)), *derived]

        return Graph.traced(both, (var.aval for var in (*self.inputs, *seeds)))


def inexact_indices(variables: Sequence[Var]) -> list[int]:
    return [index for index, var in enumerate(variables) if var.is_inexact]


@dataclasses.dataclass(frozen=True)
class Step:
    """A graph from parameters, states and one step's inputs to the next states and its outputs."""

    graph: Graph
    param_count: int
    state_count: int

    @property
    def params(self) -> Sequence[Var]:
        return self.graph.inputs[: self.param_count]

    @property
    def states(self) -> Sequence[Var]:
        return self.graph.inputs[self.param_count :][: self.state_count]

    @property
    def inputs(self) -> Sequence[Var]:
        return self.graph.inputs[self.param_count + self.state_count :]

    @property
    def next_states(self) -> Sequence[Var]:
        return self.graph.outputs[: self.state_count]

    @property
    def outputs(self) -> Sequence[Var]:
        return self.graph.outputs[self.state_count :]
