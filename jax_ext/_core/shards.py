"""How a pass is cut into shards, and how the shards' results make up the whole."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array, lax

from jax_ext._core import ffi
from jax_ext._core.spec import Pass, SequencePass, flat
from jax_ext._sharding.device_grid import DeviceGrid
from jax_ext._sharding.time_shards import TimeShards


class ShardedPass:
    def __init__(self, spec: Pass, operands: Mapping[str, Any]) -> None:
        self.spec, self.operands = spec, operands
        self.output_shape = shape = spec.output_shape(operands)
        self.shapes = {name: x.shape for name, x in operands.items()}
        self.shapes |= {name: spec.result_shape(name, shape) for name in spec.results}
        is_packed = any(spec.role(name).blocks > 1 for name in self.shapes)
        cuttable = {axis for axis in range(len(shape) - is_packed) if shape[axis] != 1}
        self.axes = {
            name: {a for a in cuttable & spec.axes_of(name, len(shape)) if own[a] == shape[a]}
            for name, own in self.shapes.items()
        }

    def __str__(self) -> str:
        return f"{self.spec} {tuple(self.operands)}"

    def run_whole(self, *operands: Array) -> list[Array]:
        return flat(ffi.run, *operands, spec=self.spec, names=tuple(self.operands))

    def lay_out(self, grid: DeviceGrid, tiles: dict[str, np.ndarray]) -> DeviceGrid:
        """Follows the large array that is cut most finely. XLA moves the others to match it."""
        shape = self.output_shape
        sizes = {name: math.prod(self.shapes[name]) for name in tiles}
        large = [
            name for name in tiles if sizes[name] >= min(math.prod(shape), max(sizes.values()))
        ]

        def fitted(name: str) -> DeviceGrid:
            # XLA would fill uneven shards out with garbage, which the kernels would take for data.
            even = {a for a in self.axes[name] if shape[a] % tiles[name].shape[a] == 0}
            return grid.fitted_to(tiles[name], even)

        layout = max(map(fitted, large), key=lambda each: each.count(range(len(shape))))
        if not grid.is_order_known and self._depends_on_order(layout):
            warnings.warn(
                "jax_ext gathers operands that are cut along axes which shard_map leaves to XLA. "
                "Give shard_map all of the mesh's axes, or call the op outside it.",
                stacklevel=1,
            )
            return grid
        for name in self.spec.with_steps(self.operands):
            if name in large and tiles[name][..., 0].size > layout.count(range(len(shape))):
                warnings.warn(
                    f"jax_ext gathers {name}, which has shape {self.shapes[name]} and is cut "
                    f"{tiles[name].shape[:-1]} ways. Shards must be even, and packed gates must be "
                    "whole on their last axis.",
                    stacklevel=1,
                )
        return layout

    def _depends_on_order(self, layout: DeviceGrid) -> bool:
        """Whether a device may talk to some of the others, or needs to know its place in time."""
        counts = {layout.count([axis]) for axis in range(len(self.output_shape))}
        return self._cuts_time(layout) or not counts <= {1, layout.automatic_size}

    def _cuts_time(self, layout: DeviceGrid) -> bool:
        return isinstance(self.spec, SequencePass) and layout.count([self.spec.time_axis]) > 1

    def run(self, layout: DeviceGrid, shards: Sequence[Array]) -> list[Array]:
        """Runs on one device. A result that lacks a cut axis is summed over that axis's devices."""
        spec, operands = self.spec, dict(zip(self.operands, shards, strict=True))
        if isinstance(spec, SequencePass) and self._cuts_time(layout):
            time_shards = TimeShards.of(layout, spec.time_axis, spec.reverse)
            results = spec.on_time_shard(operands, time_shards)
        else:
            results = ffi.run(spec, operands)
        every_axis = set(range(len(self.output_shape)))
        return [
            lax.psum(results[name], layout.names(every_axis - self.axes[name])).astype(
                spec.role(name).dtype  # A sum of bools is an integer.
            )
            for name in spec.results
        ]
