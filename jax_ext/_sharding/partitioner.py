"""Lowers a call so that XLA runs it shard by shard. All use of JAX's internals is here.

`custom_partitioning` learns the program's mesh only for primitives on a private list. Joining that
list would rule out abstract meshes, and programs with several meshes. So we read a mesh off the
shardings that XLA reports.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

from jax_ext._sharding.device_grid import DeviceGrid, GridAxis


class Call(Protocol):
    """What is lowered. Its `str` must tell it from any call that gives other results."""

    output_shape: tuple[int, ...]
    operands: Mapping[str, Any]
    axes: dict[str, set[int]]
    """For each operand, then each result: the axes on which it is cut as the output is."""

    def lay_out(self, grid: DeviceGrid, tiles: dict[str, np.ndarray]) -> DeviceGrid: ...
    def run(self, layout: DeviceGrid, shards: Sequence[Array]) -> list[Array]: ...
    def run_whole(self, *operands: Array) -> list[Array]: ...


def is_whole(context: Any) -> bool:
    """Whether XLA has no devices among which to cut what is being lowered."""
    return _grid_of(context.module_context.axis_context).automatic_size == 1


def lower(context: Any, values: Sequence[Any], sharded: Call) -> Any:
    whole, count = sharded.run_whole, len(values)
    grid = _grid_of(context.module_context.axis_context)
    if grid.automatic_size == 1 or 0 in sharded.output_shape or not _can_call_back(context):
        return mlir.lower_fun(whole)(context, *values)

    has_x64 = jax.config.values["jax_enable_x64"]

    def partition(_: object, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        arrays = zip(sharded.axes, (*operands, *results), strict=True)
        layout = sharded.lay_out(grid, {name: _tiles(array) for name, array in arrays})

        def on_shard(*shards: Array) -> list[Array]:
            # XLA calls back on any thread, so JAX's contexts may be the user's or none.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())), jax.enable_x64(has_x64):
                return sharded.run(layout, shards)

        shardings = [layout.sharding(axes) for axes in sharded.axes.values()]
        return layout.mesh, on_shard, shardings[count:], tuple(shardings[:count])

    call = custom_partitioning(lambda *operands: whole(*operands))
    call.def_partition(partition, decode_shardings=False, sharding_rule=_rule(sharded))

    # Nothing reads these devices but to count them.
    devices = (jax.devices()[0],) * grid.mesh.size
    callbacks = _Callbacks()
    context.module_context.add_keepalive(callbacks)
    module = context.module_context.replace(
        axis_context=mlir.ShardingContext(len(devices), devices), keepalives=callbacks
    )
    # The call names `partition` by its address. A cache key that leaves that out needs this tag.
    tagged = set_xla_metadata(jax_ext=str(sharded))(call)
    return mlir.lower_fun(tagged)(context.replace(module_context=module), *values)


class _Callbacks(list[Any]):
    """Keeps what XLA calls while it compiles. A pickled executable can do without it, and must."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return list, ()


def _grid_of(axis_context: Any) -> DeviceGrid:
    if isinstance(axis_context, mlir.SPMDAxisContext):
        sizes, manual = axis_context.mesh.shape, axis_context.manual_axes
        return DeviceGrid(tuple(GridAxis(size, name in manual) for name, size in sizes.items()))
    return DeviceGrid((GridAxis(axis_context.num_devices),))


def _can_call_back(context: Any) -> bool:
    if context.module_context.lowering_parameters.for_export:
        reason = "in an exported program"
    elif not jax.config.values.get("jax_use_shardy_partitioner", True):
        reason = "unless jax_use_shardy_partitioner is on"
    else:
        return True
    warnings.warn(
        f"jax_ext gathers sharded operands {reason}. Call it under shard_map to avoid that.",
        stacklevel=1,
    )
    return False


def _tiles(array: Any) -> np.ndarray:
    """Which device holds each shard of an array. One more axis, the last, runs over replicas."""
    sharding = array.sharding._to_xla_hlo_sharding(array.ndim)
    if not sharding.is_tiled():
        return np.zeros((1,) * (array.ndim + 1), int)
    counts = sharding.tile_assignment_dimensions()[: array.ndim]
    return np.reshape(sharding.tile_assignment_devices(), (*counts, -1))


def _rule(sharded: Call) -> SdyShardingRule:
    """Tells Shardy which axes go together. Every other axis is a factor of its own."""
    rank = len(sharded.output_shape)
    factors = [
        [f"axis{axis}" if axis in axes else f"own{index}_{axis}" for axis in range(rank)]
        for index, axes in enumerate(sharded.axes.values())
    ]
    mappings = tuple(ArrayMapping(*names) for names in factors)
    own = tuple(name for names in factors for name in names if name.startswith("own"))
    count = len(sharded.operands)
    return SdyShardingRule(mappings[:count], mappings[count:], need_replication_factors=own)
