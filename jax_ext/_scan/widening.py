"""Rewrites a step so that all that follows from a 16-bit state is computed in float32.

It stays the program that `lax.scan` would run, with the same sentinels, limits and random draws.
Only factors lose their rounding, since JAX makes 1 of the 0.999 in `0.999 * h`.
"""

import collections
import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._scan.expression import F32
from jax_ext._scan.graph import CALLS, Environment, Equation, Graph, Step, Var, inexact_indices
from jax_ext._scan.lowering import is_element_wise
from jax_ext._scan.moves import IDENTITIES

NARROW_DTYPES = frozenset(map(np.dtype, (jnp.bfloat16, jnp.float16)))
_READ_BITS = ("bitcast_convert_type", "nextafter")
_SCALINGS = ("mul", "div", "pow")


def carried_as(dtype: np.dtype) -> np.dtype:
    return F32 if dtype in NARROW_DTYPES else dtype


def with_exact_numbers(graph: Graph, wide_trace: Graph, dtype: np.dtype) -> Graph:
    """Gives literals of that dtype the values that they have when the step is traced in float32."""

    def numbers(equation: Equation) -> Iterator[tuple[int, Hashable]]:
        """Each with what marks it in both traces. Those that are marked alike come in one order."""
        for at, var in enumerate(equation.inputs):
            if var.is_number and var.dtype in (F32, dtype):
                with np.errstate(over="ignore"):
                    rounded = float(np.asarray(var.literal).astype(dtype))
                yield at, (equation.source, equation.name, at, rounded)

    exact = collections.defaultdict(list)
    for equation in reversed(wide_trace.inlined(CALLS).equations):
        for at, mark in numbers(equation):
            exact[mark].append(equation.inputs[at].literal)

    def restored(equation: Equation) -> Equation:
        inputs = list(equation.inputs)
        for at, mark in numbers(equation):
            value = exact[mark].pop() if exact[mark] else inputs[at].literal
            inputs[at] = Var(inputs[at].aval, value) if inputs[at].dtype == dtype else inputs[at]
        return equation.between(inputs, equation.outputs)

    graph = graph.inlined(CALLS)
    return dataclasses.replace(graph, equations=list(map(restored, graph.equations)))


def widened(step: Step) -> Step:
    """The new step takes and gives its 16-bit states in float32."""
    roots = [var for var in step.states if var.dtype in NARROW_DTYPES]
    if not roots:
        return step
    widener = _Widener({var.dtype for var in roots})
    dtypes = [*(carried_as(x.dtype) for x in step.states), *(x.dtype for x in step.outputs)]

    def wide_step(*operands: Array) -> list[Array]:
        results = widener.run(step.graph, operands, roots)
        return [_cast(each, dtype) for each, dtype in zip(results, dtypes, strict=True)]

    avals = (x.aval.update(dtype=F32) if x in roots else x.aval for x in step.graph.inputs)
    return dataclasses.replace(step, graph=Graph.traced(wide_step, avals))


def _cast(value: Any, dtype: np.dtype) -> Array:
    return value if jax.typeof(value).dtype == dtype else jnp.asarray(value).astype(dtype)


def rounded_to(dtype: np.dtype, value: Any) -> Array:
    """A cast that still counts once the value is widened again, where XLA would drop the pair."""
    cast = _cast(value, dtype)
    is_lossy = dtype in NARROW_DTYPES and jax.typeof(value).dtype != dtype
    return lax.optimization_barrier(cast) if is_lossy and isinstance(value, jax.Array) else cast


@dataclasses.dataclass(frozen=True)
class _Widener:
    dtypes: Collection[np.dtype]

    def wide(self, values: Sequence[Any]) -> list[Array]:
        return [_cast(x, F32) if jax.typeof(x).dtype in self.dtypes else x for x in values]

    def run(self, graph: Graph, operands: Sequence[Any], roots: Sequence[Var]) -> list[Any]:
        graph = graph.inlined(CALLS)
        follows = graph.dependents(roots)
        environment = Environment(zip(graph.inputs, operands, strict=True))

        def rounded(var: Var) -> Any:
            is_narrow = var.dtype in self.dtypes and var not in follows
            return rounded_to(var.dtype, environment[var]) if is_narrow else environment[var]

        for equation in graph.equations:
            values = environment.of(equation.inputs)
            if not follows.isdisjoint(equation.inputs):
                operands = (
                    values if equation.name in _SCALINGS else [*map(rounded, equation.inputs)]
                )
                results = self._bind(equation, operands)
            elif self._rounds_a_weak_value(equation):
                results = equation.bind(*values, new_dtype=F32)
            elif equation.name in (*IDENTITIES, "broadcast_in_dim"):
                results = equation.bind(*values)
            else:
                results = equation.bind(*map(rounded, equation.inputs))
            environment.update(zip(equation.outputs, results, strict=True))
        return list(map(rounded, graph.outputs))

    def _rounds_a_weak_value(self, equation: Equation) -> bool:
        is_cast = equation.name == "convert_element_type"
        is_narrowing = is_cast and equation.outputs[0].dtype in self.dtypes
        return is_narrowing and equation.inputs[0].aval.weak_type

    def _bind(self, equation: Equation, values: Sequence[Any]) -> Sequence[Array]:
        if equation.body is not None:
            return self._rule(equation, equation.body)(*self.wide(values))
        if is_element_wise(equation) and equation.name not in _READ_BITS:
            casts = (x for x in ("new_dtype", "out_dtype") if equation.params.get(x) in self.dtypes)
            return equation.bind(*self.wide(values), **dict.fromkeys(casts, F32))
        return equation.bind(*map(_cast, values, (var.dtype for var in equation.inputs)))

    def _run_wide(self, graph: Graph, operands: Sequence[Any]) -> list[Array]:
        return self.wide(self.run(graph, operands, graph.inputs))

    def _rule(self, equation: Equation, body: Graph) -> Callable[..., Sequence[Array]]:
        """The call with its derivative rule, both widened."""
        inputs = [Var(var.aval) for var in equation.inputs]
        call = Graph(inputs, [equation.between(inputs, equation.outputs)], equation.outputs)
        # What a rule closes over comes first, and has no derivative.
        moving = [at for at in inexact_indices(inputs) if at >= equation.params["num_consts"]]
        seeded = inexact_indices(call.outputs)

        def primal(*operands: Array) -> list[Array]:
            return self._run_wide(body, operands)

        def jvp(operands: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
            moved = [tangents[at] for at in moving]
            both = self._run_wide(call.push_forward(moving, seeded), [*operands, *moved])
            results = both[: len(call.outputs)]
            given = dict(zip(seeded, both[len(results) :], strict=True))
            none = (np.zeros(jnp.shape(each), jax.float0) for each in results)
            return results, [given.get(at, zeros) for at, zeros in enumerate(none)]

        def backward(operands: Sequence[Array], cotangents: Sequence[Array]) -> tuple[Any, ...]:
            seeds = [cotangents[at] for at in seeded]
            both = self._run_wide(call.pull_back(moving, seeded), [*operands, *seeds])
            gradients = dict(zip(moving, both[len(call.outputs) :], strict=True))
            return tuple(map(gradients.get, range(len(operands))))

        if equation.name == "custom_jvp_call":
            with_jvp = jax.custom_jvp(primal)
            with_jvp.defjvp(jvp)
            return with_jvp
        with_vjp = jax.custom_vjp(primal)
        with_vjp.defvjp(lambda *operands: (with_vjp(*operands), operands), backward)
        return with_vjp
