"""Rewrites a step so that all that follows from a 16-bit state is computed in float32."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._scan.expression import F32
from jax_ext._scan.graph import CALLS, Environment, Equation, Graph, Step, Var, inexact_indices
from jax_ext._scan.lowering import is_element_wise

NARROW_DTYPES = frozenset(map(np.dtype, (jnp.bfloat16, jnp.float16)))
_READ_BITS = ("bitcast_convert_type", "nextafter")


def carried_as(dtype: np.dtype) -> np.dtype:
    return F32 if dtype in NARROW_DTYPES else dtype


def widened(
    step: Step, state_dtypes: Sequence[np.dtype], output_dtypes: Sequence[np.dtype]
) -> Step:
    """The step may take and give its states in either width. The new one has them in float32."""
    widener = _Widener(NARROW_DTYPES.intersection(state_dtypes))
    if not widener.dtypes:
        return step
    roots = [
        x for x, dtype in zip(step.states, state_dtypes, strict=True) if dtype in widener.dtypes
    ]
    dtypes = [*map(carried_as, state_dtypes), *output_dtypes]

    def wide_step(*operands: Array) -> list[Array]:
        results = widener.run(step.graph, operands, roots)
        return [_cast(each, dtype) for each, dtype in zip(results, dtypes, strict=True)]

    avals = (x.aval.update(dtype=F32) if x in roots else x.aval for x in step.graph.inputs)
    return dataclasses.replace(step, graph=Graph.traced(wide_step, avals))


def _cast(value: Any, dtype: np.dtype) -> Array:
    return value if jax.typeof(value).dtype == dtype else jnp.asarray(value).astype(dtype)


@dataclasses.dataclass(frozen=True)
class _Widener:
    dtypes: Collection[np.dtype]

    def wide(self, values: Sequence[Any]) -> list[Array]:
        return [_cast(x, F32) if jax.typeof(x).dtype in self.dtypes else x for x in values]

    def run(self, graph: Graph, operands: Sequence[Any], roots: Sequence[Var]) -> list[Any]:
        graph = graph.inlined(CALLS)
        follows = graph.dependents(roots)
        environment = Environment(zip(graph.inputs, operands, strict=True))
        for equation in graph.equations:
            values = environment.of(equation.inputs)
            if follows.isdisjoint(equation.inputs):
                results = equation.bind(*values)
            else:
                results = self._bind(equation, values)
            environment.update(zip(equation.outputs, results, strict=True))
        return environment.of(graph.outputs)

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
