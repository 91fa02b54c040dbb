"""The devices of a program as a mesh, and how that mesh cuts up a pass's output."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding


class GridAxis(NamedTuple):
    size: int
    is_manual: bool = False
    """Whether an enclosing `shard_map` has taken it, so that XLA's shardings leave it out."""
    cuts: int | None = None
    """The array axis along which its devices hold different shards."""
    stride: int = 0
    """How many shards apart its neighbouring devices are."""


@dataclasses.dataclass(frozen=True)
class DeviceGrid:
    """Device numbers count through the axes in row-major order."""

    axes: tuple[GridAxis, ...]

    @property
    def mesh(self) -> AbstractMesh:
        return _mesh(self._named)

    @property
    def automatic_size(self) -> int:
        return math.prod(axis.size for axis in self.axes if not axis.is_manual)

    @property
    def is_order_known(self) -> bool:
        """Whether tiles say which device holds which shard.

        Under a `shard_map`, XLA renumbers the devices that are left in the order of their shards.
        Only a prime number of them cannot have been in another order.
        """
        size = self.automatic_size
        is_prime = all(size % factor for factor in range(2, size))
        return is_prime or not any(axis.is_manual for axis in self.axes)

    def fitted_to(self, tiles: np.ndarray, cuttable: Collection[int]) -> "DeviceGrid":
        """Splits the axes until they describe an array's `tiles`, on its `cuttable` axes alone."""
        places = np.transpose(np.unravel_index(np.argsort(tiles, None), tiles.shape))
        fitted = []
        for axis in reversed(self.axes):
            if axis.is_manual or tiles.size == 1:
                fitted.append(axis)
            else:
                fitted += _straight_parts(places[: axis.size], cuttable)
                places = places[:: axis.size]
        return DeviceGrid(tuple(reversed(fitted)))

    def names(self, array_axes: Collection[int]) -> tuple[str, ...]:
        """The mesh axes that cut any of these, in the mesh's order."""
        return tuple(name for name, axis in self._named.items() if axis.cuts in array_axes)

    def count(self, array_axes: Collection[int]) -> int:
        return math.prod(self._named[name].size for name in self.names(array_axes))

    def shard_indices(self, array_axis: int) -> np.ndarray:
        """Which shard along an array axis each device holds, by its `lax.axis_index`."""
        axes = (self._named[name] for name in self.names([array_axis]))
        offsets = (np.arange(axis.size) * axis.stride for axis in axes)
        return np.array([sum(each) for each in itertools.product(*offsets)])

    def sharding(self, array_axes: Collection[int]) -> NamedSharding:
        """For an array that is cut as the output is on these axes, and whole on the others."""
        spec = (
            tuple(sorted(self.names({axis} & {*array_axes}), key=lambda n: -self._named[n].stride))
            for axis in range(max(array_axes, default=-1) + 1)
        )
        automatic = {name: axis for name, axis in self._named.items() if not axis.is_manual}
        return NamedSharding(_mesh(automatic), jax.P(*spec))

    @property
    def _named(self) -> dict[str, GridAxis]:
        return {f"devices{index}": axis for index, axis in enumerate(self.axes)}


def _mesh(axes: dict[str, GridAxis]) -> AbstractMesh:
    types = (jax.sharding.AxisType.Auto,) * len(axes)
    return AbstractMesh(tuple(axis.size for axis in axes.values()), tuple(axes), types)


def _straight_parts(places: np.ndarray, cuttable: Collection[int]) -> Iterator[GridAxis]:
    """Factors a line of devices, minor first, into axes that move evenly through the shards."""
    while len(places) > 1:
        moves = places - places[0]
        size = max(
            size
            for size in range(1, len(places) + 1)
            if len(places) % size == 0 and (moves[:size] == np.outer(range(size), moves[1])).all()
        )
        array_axis = int(np.argmax(moves[1]))
        if size == 1:  # The devices are in no mesh's order, so XLA has to move the data anyway.
            yield GridAxis(len(places))
            return
        cuts = array_axis if array_axis in cuttable else None
        yield GridAxis(size, cuts=cuts, stride=int(moves[1, array_axis]))
        places = places[::size]
