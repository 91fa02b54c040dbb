"""Gives the spec its ways to run other than as one kernel call."""

from jax_ext._core.spec import Arrays, Names, Pairing, Run
from jax_ext._scan import plain_passes, tangents, time_shards
from jax_ext._scan.spec import CellSpec
from jax_ext._sharding.time_shards import TimeShards


class CellPass(CellSpec):
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        return plain_passes.run(self, operands)

    def on_time_shard(self, operands: Arrays, shards: TimeShards) -> Arrays:
        return time_shards.run(self, operands, shards)

    def pushed_forward(self, kept: Arrays, given: Arrays, results: Names, run: Run) -> Arrays:
        return tangents.pushed_forward(self, kept, given, results, run)

    def pairing(self, moving: Names, run: Run) -> Pairing | None:
        return tangents.pairing(self, moving, run)
