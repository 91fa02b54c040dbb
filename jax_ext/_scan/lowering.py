"""Runs a graph on arrays of a cell program's values, which have one entry for each piece.

An array that lacks an axis of the domain is the same all along it, and every element computes it.
Its cotangent is a sum over that axis, of which each element has only a *term*. The sum is taken
outside the kernel, so whatever a pull-back does to a term must be linear.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jax_ext._scan import complex_ops, linearity, moves, real_ops
from jax_ext._scan.axes import Axes, Placement
from jax_ext._scan.complex_ops import Complex
from jax_ext._scan.expression import BOOL, Value, computed_as, constant
from jax_ext._scan.graph import Equation, Graph, Var
from jax_ext._scan.layout import Domain, Layout
from jax_ext._scan.refusal import NOT_ELEMENT_WISE, RefusalError

Element = Value | Complex

_MAX_PIECES = 128
_DTYPES = {
    *(np.dtype(name) for name in ("bool", "bfloat16", "f2", "f4", "f8", "c8", "c16")),
    *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)),
}
_SUMS = ("reduce_sum", "psum_invariant")
_INNER_LOOP = "is a loop in the step, or in a function that it calls. Unroll it with a Python `for`"
_OUT_OF_ORDER = (
    "is in a derivative rule and needs a sum over elements, which the kernel takes last. "
    "A rule that is not linear must take only arrays of the whole state's shape"
)


def has_kernel_dtype(var: Var) -> bool:
    return var.dtype in _DTYPES


def is_element_wise(equation: Equation) -> bool:
    if equation.name == "reduce_sum":  # Transposed broadcasts leave sums of one term.
        return all(equation.inputs[0].shape[axis] == 1 for axis in equation.params["axes"])
    return equation.name in moves.MOVES or _operation(equation) is not None


def check_primitives(equations: Iterable[Equation], *, pulls_back: bool = False) -> None:
    for equation in equations:
        variables = [*equation.inputs, *equation.outputs]
        if equation.has_effect:
            raise RefusalError("has an effect, which a kernel cannot have", equation)
        if other := next((var for var in variables if not has_kernel_dtype(var)), None):
            raise RefusalError(f"works on {other.dtype}, which a kernel cannot hold", equation)
        if equation.body is not None:
            inner = (each.called_by(equation) for each in equation.body.equations)
            check_primitives(inner, pulls_back=pulls_back)
            continue
        if equation.name in ("scan", "while"):
            raise RefusalError(_INNER_LOOP, equation)
        chooses = equation.name == "argmax" and equation.inputs[0].dtype == BOOL
        if not (is_element_wise(equation) or chooses or (pulls_back and equation.name in _SUMS)):
            raise RefusalError(NOT_ELEMENT_WISE, equation)


def _operation(equation: Equation) -> real_ops.Operation | None:
    variables = [*equation.inputs, *equation.outputs]
    if not (equation.inputs and equation.outputs and all(map(has_kernel_dtype, variables))):
        return None
    is_complex = any(var.dtype.kind == "c" for var in variables)
    return (complex_ops if is_complex else real_ops).operation(equation)


def as_array(elements: Sequence[Element], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


class Lowering:
    """Of a graph without calls, whose inputs and outputs have the given placements."""

    def __init__(
        self, graph: Graph, domain: Domain, placements: Sequence[Placement], *, pulls_back: bool
    ) -> None:
        check_primitives(graph.equations, pulls_back=pulls_back)
        self.graph, self.domain, self.axes = graph, domain, Axes()
        known = zip([*graph.inputs, *graph.outputs], placements, strict=True)
        self.axes.place(graph.equations, domain.shape, known)
        for equation in graph.equations:
            variables = [*equation.inputs, *equation.outputs]
            if not all(self.layout(var).has_at_most(_MAX_PIECES) for var in variables):
                raise RefusalError(f"has over {_MAX_PIECES} values for each element", equation)

    def layout(self, var: Var) -> Layout:
        return Layout(var, self.axes.placement(var), self.domain)

    @property
    def constants(self) -> list[Var]:
        """The arrays that derivative rules close over. They have to be parameters."""
        read = [*(var for each in self.graph.equations for var in each.inputs), *self.graph.outputs]
        return [x for x in dict.fromkeys(read) if x.literal is not None and not x.is_number]

    def run(self, given: dict[Var, np.ndarray]) -> list[np.ndarray]:
        """From the values of the inputs and constants to those of the outputs."""
        known = dict(given)

        def read(variables: Sequence[Var]) -> list[np.ndarray]:
            return [_number(var) if var.is_number else known[var] for var in variables]

        for equation in self.graph.equations:
            results = self._results(equation, read(equation.inputs))
            known.update(zip(equation.outputs, results, strict=True))
        return read(self.graph.outputs)

    def _results(self, equation: Equation, operands: list[np.ndarray]) -> Sequence[np.ndarray]:
        result = self.layout(equation.outputs[0])
        if equation.name in moves.MOVES or equation.name == "psum_invariant":
            lengths = self.layout(equation.inputs[0]).lengths
            return moves.move(equation, operands, lengths, result.pieces)
        operation = _operation(equation)
        if operation is None:
            axes = equation.params["axes"]
            leading = np.moveaxis(operands[0], axes, range(len(axes)))
            operands = [each[0, ...] for each in leading.reshape(-1, 1, *result.pieces)]
            operation = _reduction(equation)
        rows = zip(*(np.broadcast_to(each, result.pieces).flat for each in operands), strict=True)
        elements = [operation(*row) for row in rows]
        if not (result.is_complex or equation.name in real_ops.EXACT):
            elements = [real_ops.narrowed(each, result.var.dtype) for each in elements]
        return [as_array(elements, result.pieces)]

    def check_terms(self, cotangents: Sequence[Var], gradients: Sequence[Var]) -> None:
        """Refuses a pull-back whose terms would not add up to the gradients."""
        terms = {var for var in cotangents if not self.layout(var).is_full}
        zeros = linearity.known_zeros(self.graph)
        for equation in self.graph.equations:
            operands = [self.layout(var) for var in equation.inputs]
            if own := [each for each in operands if each.var in terms]:
                axes = set.intersection(*(each.axes for each in own))
                spreads = any(not self.layout(var).axes <= axes for var in equation.outputs)
                if spreads or not linearity.is_linear(equation, terms, zeros):
                    raise RefusalError(_OUT_OF_ORDER, equation)
                terms.update(equation.outputs)
            elif self._sums_elements(equation):
                if not operands[0].is_full:
                    raise RefusalError(_OUT_OF_ORDER, equation)
                terms.update(equation.outputs)
        for var in gradients:
            if not (self.layout(var).is_full or var in terms or var in zeros):
                raise RefusalError("a derivative rule gives a gradient that no cotangent moves")

    def _sums_elements(self, equation: Equation) -> bool:
        if equation.name != "reduce_sum":
            return equation.name in _SUMS
        return self.layout(equation.outputs[0]).axes != self.layout(equation.inputs[0]).axes


def _reduction(equation: Equation) -> Callable[..., Any]:
    """Over pieces."""
    if equation.name == "argmax":
        return functools.partial(real_ops.first_true, equation.outputs[0].dtype)
    return lambda *pieces: functools.reduce(real_ops.ALGEBRAIC["add_any"], pieces)


def _number(var: Var) -> np.ndarray:
    number, dtype = np.asarray(var.literal).astype(var.dtype), computed_as(var.dtype)
    if var.dtype.kind == "c":
        return as_array([Complex(constant(number.real, dtype), constant(number.imag, dtype))], ())
    return as_array([constant(number, dtype)], ())
