"""Between a step's arrays and the kernel's, whose axes are the domain's with time among them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays
from jax_ext._scan.axes import Placement
from jax_ext._scan.expression import computed_as
from jax_ext._scan.graph import Var


@dataclasses.dataclass(frozen=True)
class Domain:
    shape: Shape
    """Its last axis has the channels."""
    time_axis: int

    def with_time(self, sizes: Sequence[Any], steps: Any = 1) -> tuple[Any, ...]:
        return (*sizes[: self.time_axis], steps, *sizes[self.time_axis :])


@dataclasses.dataclass(frozen=True)
class Layout:
    """How an array lies on the domain."""

    var: Var
    placement: Placement
    domain: Domain

    @property
    def lengths(self) -> Shape:
        """Of its pieces."""
        return tuple(1 if axis is None else self.domain.shape[axis] for axis in self.placement)

    @property
    def pieces(self) -> Shape:
        return tuple(size // n for size, n in zip(self.var.shape, self.lengths, strict=True))

    @property
    def is_complex(self) -> bool:
        return self.var.dtype.kind == "c"

    @property
    def value_count(self) -> int:
        """The real values that it has for each element of the domain."""
        return math.prod(self.pieces) * (1 + self.is_complex)

    @property
    def axes(self) -> set[int]:
        """Those of the domain that it has. It is the same all along the others."""
        return {axis for axis in self.placement if axis is not None}

    @property
    def is_full(self) -> bool:
        return all(size == 1 or axis in self.axes for axis, size in enumerate(self.domain.shape))

    def has_at_most(self, values: int) -> bool:
        return not jax.export.is_symbolic_dim(self.value_count) and self.value_count <= values

    @property
    def _block_axes(self) -> int:
        """How many of its axes have their pieces before the channels, not interleaved."""
        channel = len(self.domain.shape) - 1
        return self.placement.index(channel) + 1 if channel in self.axes else len(self.placement)

    @property
    def blocks(self) -> int:
        return math.prod(self.pieces[: self._block_axes])

    @property
    def interleaved(self) -> int:
        return math.prod(self.pieces[self._block_axes :])

    def _factors(self, time_axis: int, steps: int) -> tuple[Shape, list[int]]:
        """Its shape with each axis as pieces by length, and the kernel's order of those factors."""
        rank = len(self.domain.shape)
        keyed: list[list[tuple[tuple[float, int], int]]] = []
        for own, (count, length) in enumerate(zip(self.pieces, self.lengths, strict=True)):
            side = -0.25 if own < self._block_axes else 0.25
            keyed.append([((rank - 1 + side, own), count)])
            if (axis := self.placement[own]) is not None:
                keyed[-1].append(((axis, 0), length))
        keyed.insert(time_axis, [((self.domain.time_axis - 0.5, 0), steps)])
        factors = [factor for axis in keyed for factor in axis]
        order = sorted(range(len(factors)), key=lambda index: factors[index][0])
        return tuple(size for _, size in factors), order

    def _blocked_shape(self, steps: int) -> Shape:
        sizes = [size if axis in self.axes else 1 for axis, size in enumerate(self.domain.shape)]
        *leading, channels = self.domain.with_time(sizes, steps)
        return (*leading, self.blocks, channels, self.interleaved)

    def blocked(self, array: Array, time_axis: int) -> Array:
        """As `[..., blocks, channels, interleaved]`, with size 1 on the axes that it lacks."""
        steps = array.shape[time_axis]
        factors, order = self._factors(time_axis, steps)
        return array.reshape(factors).transpose(order).reshape(self._blocked_shape(steps))

    def unblocked(self, array: Array, time_axis: int) -> Array:
        """The inverse. On axes that it lacks, it takes the first of the kernel's equal copies."""
        steps = array.shape[self.domain.time_axis]
        factors, order = self._factors(time_axis, steps)
        array = lax.slice(array, (0,) * array.ndim, self._blocked_shape(steps))
        array = array.reshape([factors[index] for index in order]).transpose(np.argsort(order))
        return array.reshape((*self.var.shape[:time_axis], steps, *self.var.shape[time_axis:]))


class Stream(NamedTuple):
    """A kernel's array with values for each step."""

    name: str
    dtype: np.dtype
    blocks: int = 1
    interleaved: int = 1

    @property
    def value_count(self) -> int:
        return self.blocks * self.interleaved * (1 + (self.dtype.kind == "c"))

    def values(self, array: Array) -> list[Array]:
        """An array for each of the program's values that it holds."""
        blocks = (
            x.reshape(*x.shape[:-1], -1, self.interleaved)
            for x in jnp.split(array, self.blocks, -1)
        )
        elements = [x[..., at] for x in blocks for at in range(self.interleaved)]
        return [y for x in elements for y in ((x.real, x.imag) if self.dtype.kind == "c" else (x,))]


@dataclasses.dataclass(frozen=True, eq=False)
class Port:
    """The kernel's arrays that stand for one of the step's. Their names end in its `numbers`."""

    layout: Layout
    is_packed: bool
    """Whether one array holds all its values, in their own dtype. If not, each has an array."""
    first: int

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + (1 if self.is_packed else self.layout.value_count))

    @property
    def dtype(self) -> np.dtype:
        own = self.layout.var
        return own.dtype if self.is_packed and own.is_inexact else computed_as(own.dtype)

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}{number}" for number in self.numbers]

    def streams(self, prefix: str) -> Iterator[Stream]:
        packing = (self.layout.blocks, self.layout.interleaved) if self.is_packed else (1, 1)
        return (Stream(name, self.dtype, *packing) for name in self.names(prefix))

    def pack(self, prefix: str, array: Array, time_axis: int | None = None) -> Arrays:
        """An array without a `time_axis` serves every step, and is expanded to all channels."""
        layout = self.layout
        blocked = layout.blocked(array[None] if time_axis is None else array, time_axis or 0)
        *leading, blocks, channels, interleaved = blocked.shape
        if self.is_packed:
            arrays = [blocked.reshape(*leading, blocks * channels * interleaved)]
        else:
            arrays = [blocked[..., block, :, at] for block, at in np.ndindex(blocks, interleaved)]
            if layout.is_complex:
                arrays = [part for each in arrays for part in (each.real, each.imag)]
        if time_axis is None:
            arrays = [jnp.broadcast_to(x, (*leading, layout.domain.shape[-1])) for x in arrays]
        return dict(zip(self.names(prefix), (x.astype(self.dtype) for x in arrays), strict=True))

    def unpack(self, prefix: str, named: Arrays, time_axis: int | None = None) -> Array:
        layout, arrays = self.layout, [named[name] for name in self.names(prefix)]
        *leading, width = arrays[0].shape
        blocks, interleaved = layout.blocks, layout.interleaved
        if self.is_packed:
            blocked = arrays[0].reshape(*leading, blocks, layout.domain.shape[-1], interleaved)
        else:
            if layout.is_complex:
                arrays = list(map(lax.complex, arrays[::2], arrays[1::2]))
            stacked = jnp.stack(arrays, -2).reshape(*leading, blocks, interleaved, width)
            blocked = stacked.swapaxes(-1, -2)
        array = layout.unblocked(blocked, time_axis or 0).astype(layout.var.dtype)
        return array[0] if time_axis is None else array


def ports(layouts: Sequence[Layout], *, have_steps: bool, first: int = 0) -> list[Port]:
    made = []
    for layout in layouts:
        made.append(Port(layout, have_steps and layout.is_full, first))
        first = made[-1].numbers.stop
    return made
