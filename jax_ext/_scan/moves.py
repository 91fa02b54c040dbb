"""How each primitive ties its operands' axes to its results', and the ones that only move values.

An axis is cut into *pieces* of equal length, as many as the step's slices and joins need. To move
values is then to move whole pieces, which NumPy does on arrays that have one entry for each piece.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_ext._core.checks import Shape
from jax_ext._scan.graph import Equation, Var
from jax_ext._scan.refusal import NOT_ELEMENT_WISE, RefusalError

IDENTITIES = {
    *("copy", "stop_gradient", "name", "stage", "optimization_barrier"),
    *("device_put", "sharding_constraint", "reshard", "pvary"),
}
JOINS = {"concatenate", "stack", "pad"}
MOVES = {
    *IDENTITIES,
    *JOINS,
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split", "unstack"),
}


class Link(NamedTuple):
    """Axes that run together."""

    ends: Sequence[tuple[Var, int]]
    cuts: Sequence[int] = ()
    """Lengths and offsets that must be whole numbers of pieces."""


def links(equation: Equation) -> Iterator[Link]:
    inputs, outputs, params = equation.inputs, equation.outputs, equation.params
    everything = [*inputs, *outputs]
    match equation.name:
        case name if name in IDENTITIES or name == "psum_invariant":
            for pair in zip(inputs, outputs, strict=True):
                yield from aligned(pair)
        case "broadcast_in_dim":
            yield from _paired(inputs[0], outputs[0], enumerate(params["broadcast_dimensions"]))
        case "transpose":
            yield from _paired(outputs[0], inputs[0], enumerate(params["permutation"]))
        case "reshape" | "squeeze":
            yield from _reshaped(equation)
        case "stack":
            yield from _reduced(outputs[0], [params["axis"]], inputs, cuts=[1])
        case "unstack":
            yield from _reduced(inputs[0], [params["axis"]], outputs, cuts=[1])
        case "argmax":
            yield from _reduced(inputs[0], params["axes"], outputs, cuts=[1])
        case "reduce_sum":
            yield from _reduced(inputs[0], params["axes"], outputs, cuts=[])
        case "concatenate" | "split":
            axis = params["axis" if equation.name == "split" else "dimension"]
            yield from aligned(everything, {axis: [var.shape[axis] for var in everything]})
        case "rev":
            yield from aligned(everything, {axis: [1] for axis in params["dimensions"]})
        case "slice":
            cuts = (
                [start, stop] if stride == 1 else [1] for start, stop, stride in _ranges(equation)
            )
            yield from aligned(everything, dict(enumerate(cuts)))
        case "pad":
            cuts = ([1] if gap else [low, high] for low, high, gap in params["padding_config"])
            yield from aligned(everything, dict(enumerate(cuts)))
        case _:
            yield from aligned(everything)


def aligned(variables: Sequence[Var], cuts: Mapping[int, list[int]] = {}) -> Iterator[Link]:
    """Ties each axis of one array to the same axis of the others. Scalars have none."""
    arrays = [var for var in variables if var.shape]
    for axis in range(len(arrays[0].shape) if arrays else 0):
        yield Link([(var, axis) for var in arrays], cuts.get(axis, ()))


def _paired(left: Var, right: Var, axes: Iterator[tuple[int, int]]) -> Iterator[Link]:
    return (Link([(left, one), (right, other)]) for one, other in axes)


def _reshaped(equation: Equation) -> Iterator[Link]:
    """A reshape may only add and drop axes of size 1."""
    ends = [
        [(var, axis) for axis, size in enumerate(var.shape) if size != 1]
        for var in (equation.inputs[0], equation.outputs[0])
    ]
    old, new = ([var.shape[axis] for var, axis in side] for side in ends)
    if old != new or (equation.name == "reshape" and equation.params["dimensions"] is not None):
        raise RefusalError(f"{NOT_ELEMENT_WISE} (jnp.split and jnp.stack are allowed)", equation)
    return map(Link, zip(*ends, strict=True))


def _reduced(
    whole: Var, axes: Sequence[int], parts: Sequence[Var], cuts: list[int]
) -> Iterator[Link]:
    remaining = itertools.count()
    for axis in range(len(whole.shape)):
        if axis in axes:
            yield Link([(whole, axis)], cuts)
        else:
            own = next(remaining)
            yield Link([(whole, axis), *((part, own) for part in parts)])


def _ranges(equation: Equation) -> Iterator[tuple[int, int, int]]:
    starts, stops = equation.params["start_indices"], equation.params["limit_indices"]
    return zip(starts, stops, equation.params["strides"] or [1] * len(starts), strict=True)


def move(
    equation: Equation, operands: list[np.ndarray], lengths: Shape, result: Shape
) -> Sequence[np.ndarray]:
    """`lengths` has those of the first operand's pieces, and `result` counts the first result's."""
    pieces, params = operands[0], equation.params
    match equation.name:
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], pieces.shape, strict=True))
            expanded = pieces.reshape([sizes.get(axis, 1) for axis in range(len(result))])
            return [np.broadcast_to(expanded, result)]
        case "reshape" | "squeeze":
            return [pieces.reshape(result)]
        case "transpose":
            return [pieces.transpose(params["permutation"])]
        case "rev":
            return [np.flip(pieces, params["dimensions"])]
        case "stack":
            return [np.stack(operands, params["axis"])]
        case "unstack":
            parts = np.split(pieces, len(equation.outputs), params["axis"])
            return [part.reshape(result) for part in parts]
        case "concatenate":
            return [np.concatenate(operands, params["dimension"])]
        case "split":
            counts = [size // lengths[params["axis"]] for size in params["sizes"]]
            return np.split(pieces, np.cumsum(counts[:-1], dtype=int), params["axis"])
        case "slice":
            ranges = zip(_ranges(equation), lengths, strict=True)
            picks: list[Any] = [slice(a // n, b // n, stride) for (a, b, stride), n in ranges]
            return [pieces[*picks, ...]]
        case "pad":
            padded = np.full(result, operands[1].item(), object)
            for index in np.ndindex(pieces.shape):
                axes = zip(index, params["padding_config"], lengths, strict=True)
                to = tuple(low // length + at * (gap + 1) for at, (low, _, gap), length in axes)
                if all(0 <= at < count for at, count in zip(to, result, strict=True)):
                    padded[to] = pieces[index]
            return [padded]
    return operands
