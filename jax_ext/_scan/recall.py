"""A pull-back that is given the next states, as it can be where they are outputs.

It then recomputes no state, and may need fewer of the inputs. That of `u * h + x` has no use for x.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax

from jax_ext._scan.graph import CALLS, RULES, Equation, Graph, Step, Var


def pull_back(step: Step, moving: Sequence[int], seeded: Sequence[int]) -> Graph:
    """From the operands, the next states and the `seeded` cotangents, to those states and the
    `moving` operands' gradients."""
    both = step.graph.pull_back(moving, seeded, shares_results=True).inlined(CALLS)
    states = both.outputs[: step.state_count]
    given = [Var(var.aval) for var in states]
    renamed = dict(zip(states, given, strict=True))
    rectified = {z: renamed[state] for state in states if (z := _rectified(state, both))}

    def rewritten(equation: Equation) -> Equation:
        # Asking whether z > 0 is asking whether max(z, 0) > 0.
        asks_sign = equation.name == "gt" and _is_zero(equation.inputs[1], both)
        known = renamed | rectified if asks_sign else renamed
        return equation.between([known.get(var, var) for var in equation.inputs], equation.outputs)

    count = len(step.graph.inputs)
    inputs = [*both.inputs[:count], *given, *both.inputs[count:]]
    outputs = [*given, *(renamed.get(var, var) for var in both.outputs[-len(moving) :])]
    return Graph(inputs, [*map(rewritten, both.equations)], outputs).giving(outputs)


def _rectified(state: Var, graph: Graph) -> Var | None:
    """The z of which a state is `max(z, 0)`, if it is that."""
    source = [each for each in graph.equations if state in each.outputs]
    read = [var for each in source for var in each.inputs if not var.is_number]
    inlined = Graph(read, source, [state]).inlined(CALLS | RULES)
    match [each for each in inlined.giving(inlined.outputs).equations if each.name != "pvary"]:
        case [only] if only.name == "max" and _is_zero(only.inputs[1], inlined):
            return only.inputs[0] if only.inputs[0] in read else None
    return None


def _is_zero(var: Var, graph: Graph) -> bool:
    """Under `shard_map`, a number is first marked as varying."""
    marked = (x.inputs[0] for x in graph.equations if x.name == "pvary" and var in x.outputs)
    number = next(marked, var)
    return number.is_number and bool(number.literal == 0)


def replayed(step: Step, graph: Graph, moving: Sequence[int], seeded: Sequence[int]) -> Step:
    """A step that takes its next states as its last inputs, and has this `pull_back` graph."""
    count = step.state_count
    operands = [*step.graph.inputs, *step.next_states]

    def results(*values: Array) -> list[Array]:
        # Nothing reads the outputs. But were they constant, `vmap` would sum their cotangents.
        outputs = lax.stop_gradient(step.graph(*values[:-count])[count:])
        return [*values[-count:], *outputs]

    def backward(values: Sequence[Array], cotangents: Sequence[Array]) -> tuple[Any, ...]:
        gradients = graph(*values, *(cotangents[index] for index in seeded))[count:]
        return tuple(map(dict(zip(moving, gradients, strict=True)).get, range(len(values))))

    rule = jax.custom_vjp(results)
    rule.defvjp(lambda *values: (results(*values), values), backward)
    return dataclasses.replace(step, graph=Graph.traced(rule, (var.aval for var in operands)))
