"""Gives the spec its ways to run other than as one kernel call."""

from jax_ext._core.spec import Arrays
from jax_ext._selective import reference, time_shards
from jax_ext._selective.spec import SelectiveSpec
from jax_ext._sharding.time_shards import TimeShards


class SelectivePass(SelectiveSpec):
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        return reference.run(self, operands)

    def on_time_shard(self, operands: Arrays, shards: TimeShards) -> Arrays:
        return time_shards.run(self, operands, shards)
