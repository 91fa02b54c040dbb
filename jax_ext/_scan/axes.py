"""Finds the *domain*, the elements that a kernel runs over, and how each array lies on it."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.core import ShapedArray

from jax_ext._core.checks import Shape
from jax_ext._scan import moves
from jax_ext._scan.graph import Equation, Var
from jax_ext._scan.moves import Link
from jax_ext._scan.refusal import RefusalError

Placement = tuple[int | None, ...]
"""For each axis of an array, the domain's axis along which its pieces run.

`None` is for an axis whose pieces are single entries.
"""


@dataclasses.dataclass(eq=False)
class _Bundle:
    """Axes that run together."""

    length: int
    """Of their pieces."""
    ends: dict[Var, list[int]]
    cut_by: Equation | None = None
    crossed_by: Equation | None = None
    """What tied two axes of one array together."""


class Axes:
    """The ties between the axes of some arrays. Axes of size 1 broadcast, and are tied to none."""

    def __init__(self) -> None:
        self._bundles: dict[tuple[Var, int], _Bundle] = {}
        self._domain = _array_of(())

    def follow(self, equations: Iterable[Equation]) -> None:
        for equation in equations:
            if (body := equation.body) is None:
                self.tie(moves.links(equation), equation)
                continue
            self.follow(body.equations)
            outer, inner = [*equation.inputs, *equation.outputs], [*body.inputs, *body.outputs]
            for pair in zip(outer, inner, strict=True):
                self.tie(moves.aligned(pair), equation)

    def tie(self, links: Iterable[Link], cause: Equation | None = None) -> None:
        for ends, cuts in links:
            bundles = [self._bundle(var, axis) for var, axis in ends if var.shape[axis] != 1]
            if not bundles:
                continue
            kept = max(bundles, key=lambda bundle: len(bundle.ends))
            for other in dict.fromkeys(bundles):
                if other is not kept:
                    self._merge(kept, other, cause)
            for cut in cuts:
                _cut(kept, cut, cause)

    def _bundle(self, var: Var, axis: int) -> _Bundle:
        return self._bundles.setdefault((var, axis), _Bundle(var.shape[axis], {var: [axis]}))

    def _merge(self, kept: _Bundle, other: _Bundle, cause: Equation | None) -> None:
        _cut(kept, other.length, other.cut_by or cause)
        kept.cut_by = kept.cut_by or other.cut_by
        crosses = any(var in kept.ends for var in other.ends)
        kept.crossed_by = kept.crossed_by or other.crossed_by or (cause if crosses else None)
        for var, axes in other.ends.items():
            kept.ends.setdefault(var, []).extend(axes)
            self._bundles.update(((var, axis), kept) for axis in axes)

    def _long_bundles(self, var: Var) -> list[_Bundle]:
        bundles = (self._bundle(var, axis) for axis in range(len(var.shape)))
        return [bundle for bundle in bundles if bundle.length not in (0, 1)]

    def placement(self, var: Var) -> Placement:
        ends = (self._bundle(var, axis).ends for axis in range(len(var.shape)))
        return tuple(each.get(self._domain, [None])[0] for each in ends)

    def cut_by(self, var: Var) -> Equation | None:
        """What cut an array into the most pieces, if anything cut it."""
        bundles = [self._bundle(var, axis) for axis in range(len(var.shape))]
        cuts = [(size, each) for size, each in zip(var.shape, bundles, strict=True) if each.cut_by]
        finest = max(cuts, key=lambda cut: cut[0] // cut[1].length, default=None)
        return finest and finest[1].cut_by

    def find_domain(self, states: Sequence[Var], rows: Var | None) -> Shape:
        """The smallest that holds every state. Any `rows` come first, and channels last."""
        order = [] if rows is None else self._tie_rows(states, rows)
        first_free = len(order)
        for state in sorted(states, key=lambda var: -len(self._long_bundles(var))):
            self._extend(order, first_free, state)
        sizes = [bundle.length for bundle in order] + [1] * (len(order) == first_free)
        self._domain = _array_of(tuple(sizes))
        for axis, bundle in enumerate(order):
            self._merge(bundle, self._bundle(self._domain, axis), None)
        return self._checked_domain()

    def _tie_rows(self, states: Sequence[Var], rows: Var) -> list[_Bundle]:
        axes = range(len(rows.shape))
        self.tie(Link([(var, axis) for var in (rows, *states)]) for axis in axes)
        for axis in axes:
            bundle = self._bundle(rows, axis)
            if bundle.length != rows.shape[axis]:
                raise RefusalError("cuts the batch axes, whose rows must stay apart", bundle.cut_by)
        return self._long_bundles(rows)

    def _extend(self, order: list[_Bundle], first_free: int, state: Var) -> None:
        """States that never meet still share the axes on which they would broadcast."""
        for bundle in reversed(self._long_bundles(state)):
            if bundle in order:
                continue
            alike = (
                other
                for other in reversed(order[first_free:])
                if other.length == bundle.length and other.ends.keys().isdisjoint(bundle.ends)
            )
            if shared := next(alike, None):
                self._merge(shared, bundle, None)
            else:
                order.insert(first_free, bundle)

    def place(
        self, equations: Iterable[Equation], domain: Shape, known: Iterable[tuple[Var, Placement]]
    ) -> None:
        """Lays equations on a domain that is given, from the `known` placements of some arrays."""
        self._domain = _array_of(domain)
        for var, placement in known:
            self.tie(
                Link([(var, own)], [1])
                if axis is None
                else Link([(var, own), (self._domain, axis)])
                for own, axis in enumerate(placement)
            )
        self.follow(equations)
        self._checked_domain()

    def _checked_domain(self) -> Shape:
        for axis, size in enumerate(self._domain.shape):
            bundle = self._bundle(self._domain, axis)
            if bundle.length != size:
                raise RefusalError("cuts an axis that the state has whole", bundle.cut_by)
            if any(len(axes) > 1 for axes in bundle.ends.values()):
                raise RefusalError("mixes one axis of the state with another", bundle.crossed_by)
        return self._domain.shape


def _cut(bundle: _Bundle, length: int, cause: Equation | None) -> None:
    if length in (0, bundle.length):
        return
    if length != 1 and any(map(jax.export.is_symbolic_dim, (length, bundle.length))):
        raise RefusalError("cuts an axis whose size is symbolic", cause)
    finer = 1 if length == 1 else math.gcd(length, bundle.length)
    if finer != bundle.length:
        bundle.length, bundle.cut_by = finer, cause


def _array_of(shape: Shape) -> Var:
    return Var(ShapedArray(shape, np.dtype(bool)))
