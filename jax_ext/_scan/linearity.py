"""Which equations commute with a sum. Only those may take a cotangent in several terms."""

from collections.abc import Container

from jax_ext._scan.graph import CALLS, RULES, Equation, Graph, Var, inexact_indices
from jax_ext._scan.moves import MOVES

_CASTS = {"convert_element_type", "real", "imag", "conj", "neg", "reduce_precision"}
_SUMS = {"add", "add_any", "sub", "complex", "reduce_sum", "psum_invariant"}


def known_zeros(graph: Graph) -> set[Var]:
    variables = [*graph.outputs, *(var for each in graph.equations for var in each.inputs)]
    zeros = {var for var in variables if var.is_number and var.literal == 0}
    for equation in graph.equations:
        if (equation.name in MOVES or equation.name in _CASTS) and zeros >= {*equation.inputs}:
            zeros.update(equation.outputs)
    return zeros


def is_linear(equation: Equation, moving: Container[Var], zeros: Container[Var]) -> bool:
    """In its `moving` operands together, of which it has one at least."""
    moves = [var in moving for var in equation.inputs]
    is_term = [var in moving or var in zeros for var in equation.inputs]
    if not all(var.is_inexact for var in equation.outputs):
        return False
    match equation.name:
        case "mul" | "dot_general":
            return not all(moves)
        case "div":
            return not moves[1]
        case "select_n":
            return all(is_term[1:])
    return equation.name in MOVES | _CASTS | _SUMS and all(is_term)


def has_linear_pull_back(equation: Equation) -> bool:
    """It errs towards no, as for a primitive that is not listed here."""
    if not equation.has_backward_rule:
        return True
    graph = equation.alone()
    try:
        both = graph.pull_back(inexact_indices(graph.inputs), inexact_indices(graph.outputs))
    except Exception:  # The user's rule will raise this again if it is ever needed.
        return False
    both = both.inlined(CALLS | RULES)
    gradients = both.giving(both.outputs[len(graph.outputs) :])
    moving, zeros = gradients.dependents(both.inputs[len(graph.inputs) :]), known_zeros(gradients)
    return all(var in moving or var in zeros for var in gradients.outputs) and all(
        is_linear(each, moving, zeros)
        for each in gradients.equations
        if not moving.isdisjoint(each.inputs)
    )
