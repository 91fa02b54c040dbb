"""The devices that hold consecutive pieces of the same rows, as one of them sees the others."""

import dataclasses
from collections.abc import Collection
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._sharding.device_grid import DeviceGrid


@dataclasses.dataclass(frozen=True)
class TimeShards:
    names: tuple[str, ...]
    order: tuple[int, ...]
    """Each device's `lax.axis_index`, in the order that their steps are consumed."""

    @classmethod
    def of(cls, layout: DeviceGrid, time_axis: int, reverse: bool) -> Self:
        order = np.argsort(layout.shard_indices(time_axis)).tolist()
        return cls(layout.names([time_axis]), tuple(order[::-1] if reverse else order))

    def flipped(self) -> Self:
        return dataclasses.replace(self, order=self.order[::-1])

    @property
    def count(self) -> int:
        return len(self.order)

    @property
    def turn(self) -> Array:
        """How many shards come before this one."""
        return jnp.asarray(np.argsort(self.order))[lax.axis_index(self.names)]

    def from_earlier(self, value: Array, distance: int = 1) -> Array:
        """The value on the shard so far before this one, or zeros if there is none."""
        pairs = list(zip(self.order, self.order[distance:], strict=False))
        return lax.ppermute(value, self.names, pairs)

    def from_last(self, results: dict[str, Array], ends: Collection[str]) -> dict[str, Array]:
        """With these `ends` 0 on all shards but the last, so that their sum is that shard's."""
        is_last = self.turn == self.count - 1
        return {
            name: jnp.where(is_last, x, jnp.zeros_like(x)) if name in ends else x
            for name, x in results.items()
        }

    def gather(self, value: Array) -> Array:
        """Every shard's value, in order, along a new first axis."""
        return lax.all_gather(value, self.names)[np.array(self.order)]
