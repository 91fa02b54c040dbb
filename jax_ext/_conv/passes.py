"""Gives the spec its ways to run other than as one kernel call."""

from jax_ext._conv import reference, tangents, time_shards
from jax_ext._conv.spec import ConvSpec
from jax_ext._core.spec import Arrays, Names, Pairing, Run
from jax_ext._sharding.time_shards import TimeShards


class ConvPass(ConvSpec):
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        return reference.run(self, operands)

    def on_time_shard(self, operands: Arrays, shards: TimeShards) -> Arrays:
        return time_shards.run(self, operands, shards)

    def pushed_forward(self, kept: Arrays, given: Arrays, results: Names, run: Run) -> Arrays:
        return tangents.pushed_forward(self, kept, given, run)

    def pairing(self, moving: Names, run: Run) -> Pairing:
        return lambda operands, given, _: tangents.paired(self, run, operands, given)
