"""`num_segments` for a user's step, whose states have any shapes after their batch axes."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._scan.call import Call, Operands, initial_states
from jax_ext._scan.fused import Rows
from jax_ext._scan.graph import Step
from jax_ext._scan.padding import where
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import partitions, sharded_as, varying_axes, varying_over


class SegmentCarries:
    def __init__(self, call: Call, step: Step, operands: Operands) -> None:
        assert operands.sequences is not None
        self._call, self._rank = call, len(operands.sequences.batch)
        self._specs = [*map(call.carry_partitions, step.states)]
        inits, given = initial_states(call, step, operands), operands.initial_carries
        sequences = operands.sequences
        self._starts = sharded_as(self._specs, self._started, inits, given, sequences.reset_carry)
        self._starts = varying_over(varying_axes(inits), self._starts)
        if given is None:
            sequences = dataclasses.replace(sequences, initial_carry=None)
        of_steps = jax.P(*partitions(operands.inputs[0])[:-1])
        specs = (
            of_steps,
            of_steps,
            jax.P(*of_steps[: call.time_axis], *of_steps[call.time_axis + 1 :]),
        )
        flags, entries, self._has_steps = sharded_as(specs, _marks, sequences)
        tables = () if given is None else self._starts
        self.rows = Rows(inits, flags, inits, entries, tables)
        if call.length == 0:
            self.rows = Rows(inits, None, None)

    def final(self, ends: Sequence[Array]) -> Sequence[Array]:
        if self._call.length == 0:
            return self._starts
        return sharded_as(self._specs, _each_where, self._has_steps, ends, self._starts)

    def _started(
        self, inits: Sequence[Array], given: Sequence[Array] | None, resets: Array | None
    ) -> list[Array]:
        """What an entry without steps comes back as."""
        nothing = [
            jnp.broadcast_to(jnp.expand_dims(x, self._rank), self._call.carry_shape(x.shape))
            for x in inits
        ]
        if given is None:
            return nothing
        pairs = zip(given, nothing, strict=True)
        starts = [jnp.broadcast_to(x.astype(like.dtype), like.shape) for x, like in pairs]
        return starts if resets is None else _each_where(resets, nothing, starts)


def _marks(sequences: Sequences) -> tuple[Array, Array, Array]:
    entries = Entries.of(sequences)
    has_steps = jnp.moveaxis(entries.has_steps[..., 0], sequences.time_axis, -1)
    return entries.flags[..., 0], entries.ids[..., 0], has_steps


def _each_where(holds: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    return [where(holds, *pair) for pair in zip(chosen, others, strict=True)]
