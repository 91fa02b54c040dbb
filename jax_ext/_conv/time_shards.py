"""A convolution on one shard of time. The steps before it, its halo, become its carry."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ext._conv.spec import ConvSpec
from jax_ext._core import ffi
from jax_ext._core.spec import Arrays
from jax_ext._sequence.steps import StepFlag, first_valid_turn, head, positions_along, resumed, tail
from jax_ext._sharding.time_shards import TimeShards


def run(spec: ConvSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """Parameters' and the carry's gradients are this shard's part, to be summed."""
    if spec.taps == 1:
        return ffi.run(spec, operands)
    halo = _Halo(spec, operands, shards)
    outgoing = halo.outgoing(operands.get("x"))
    local_carry, pull_back = jax.vjp(halo.as_carry, outgoing, halo.row_carry)
    operands = operands | halo.options | {"initial_carry": local_carry}
    if not {"d_x", "d_initial_carry"} & {*spec.results}:
        return ffi.run(spec, operands)

    wanted = tuple(dict.fromkeys([*spec.results, "d_initial_carry"]))
    results = ffi.run(dataclasses.replace(spec, results=wanted), operands)
    d_outgoing, results["d_initial_carry"] = pull_back(results["d_initial_carry"])
    if "d_x" in results:
        results["d_x"] = halo.add_to_outgoing(results["d_x"], d_outgoing)
    return results


class _Halo:
    """Its slots are the W - 1 steps before the shard's first valid one, oldest first."""

    def __init__(self, spec: ConvSpec, operands: Arrays, shards: TimeShards) -> None:
        self.spec, self.shards, self.axis, self.slots = spec, shards, spec.time_axis, spec.taps - 1
        self.shape = spec.output_shape(operands)
        self.steps = self.shape[self.axis]
        self.tail_steps = min(self.slots, self.steps)
        carry_shape = spec.result_shape("d_initial_carry", self.shape)
        zero = jnp.zeros((), spec.data_dtype)
        self.row_carry = jnp.broadcast_to(operands.get("initial_carry", zero), carry_shape)

        self.flags, self.options = operands.get("flags"), {}
        # The steps from the one that the row's carry feeds to this shard's first valid one.
        self.distance = jnp.full((1,) * len(self.shape), shards.turn * self.steps)
        if self.flags is not None:
            first = first_valid_turn(~StepFlag.PADDING.marks(self.flags), self.axis, spec.reverse)
            self.options = {
                "flags": resumed(self.flags, self.axis, spec.reverse),
                "first_step": first,
            }
            self.distance += first - operands.get("first_step", 0)

    def outgoing(self, values: Array | None) -> Array:
        """The steps that later shards read. A backward pass that lacks x reads none of them."""
        values = jnp.zeros((), self.spec.data_dtype) if values is None else values
        values = jnp.broadcast_to(values, self.shape)
        return tail(values, self.tail_steps, self.axis, self.spec.reverse)

    def add_to_outgoing(self, values: Array, addend: Array) -> Array:
        sums, start = self.outgoing(values) + addend, self.steps - self.tail_steps
        if self.spec.reverse:
            sums, start = jnp.flip(sums, self.axis), 0
        return lax.dynamic_update_slice_in_dim(values, sums, start, self.axis)

    def as_carry(self, outgoing: Array, row_carry: Array) -> Array:
        """Linear in both arguments."""
        slot = positions_along(row_carry.shape, self.axis)
        # Not `row_slice`, which would be lowered after the partitioner has left its x64 context.
        carried = jnp.take_along_axis(row_carry, slot + self.distance, self.axis, mode="clip")
        values = jnp.where(slot + self.distance < self.slots, carried, self._earlier(outgoing))
        if self.flags is None:
            return values

        # A slot is hidden if a later one, or the shard's first step, does not continue a segment.
        order = self.axis, self.spec.reverse
        earlier = self._earlier(tail(self.flags, self.tail_steps, *order))
        joined = jnp.concatenate([earlier, head(self.flags, *order)], self.axis)
        following = lax.slice_in_dim(joined, 1, None, axis=self.axis)
        is_boundary = ~StepFlag.CONTINUE.marks(following) & (slot + self.distance >= self.slots)
        is_hidden = slot <= jnp.where(is_boundary, slot, -1).max(self.axis, keepdims=True)
        return jnp.where(is_hidden | (self.options["first_step"] == self.steps), 0, values)

    def _earlier(self, outgoing: Array) -> Array:
        """The last W - 1 steps of the shards before this one, with zeros before the first."""
        reach = min(-(-self.slots // self.steps), self.shards.count - 1)
        tails = [self.shards.from_earlier(outgoing, distance) for distance in range(reach, 0, -1)]
        padding = [(0, 0, 0)] * outgoing.ndim
        padding[self.axis] = (self.slots - reach * self.tail_steps, 0, 0)
        return lax.pad(jnp.concatenate(tails, self.axis), jnp.zeros((), outgoing.dtype), padding)
