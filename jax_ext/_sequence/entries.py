"""What `num_segments` makes of the ids: where each step finds its carry, and where it leaves it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core import tables
from jax_ext._core.tables import Mark
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import StepFlag, as_positions, shifted, turns_along


class Entries(NamedTuple):
    """The arrays have the data's rank, with one channel."""

    flags: Array
    """Every segment starts from nothing, unless it has `Mark.STARTS`."""
    ids: Array
    """Each step's entry, or -1."""
    last_turns: Array
    """For each entry, the turn of its last step, or -1."""

    @classmethod
    def of(cls, sequences: Sequences) -> "Entries":
        count, axis, reverse = sequences.num_segments, sequences.time_axis, sequences.reverse
        assert count is not None
        assert sequences.segment_ids is not None
        given = as_positions(sequences.segment_ids)[..., None]
        flags = sequences.flags()
        if flags is None:  # There are no steps.
            flags = jnp.zeros_like(given, np.uint8)
        ids = jnp.where(~StepFlag.PADDING.marks(flags) & (given < count), given, -1).astype(
            np.int32
        )

        turns = turns_along(ids.shape, axis, reverse)
        is_continued = StepFlag.CONTINUE.marks(shifted(flags, axis, not reverse))
        ends = jnp.where(is_continued, -1, ids)
        last_turns, is_last = tables.last_of_each(turns, ends, count, axis)
        marked = Mark.ENDS.added_to(flags, is_last)
        if sequences.initial_carry is not None:
            is_fed = StepFlag.FROM_NOTHING.marks(flags) & (ids >= 0)
            if (resets := sequences.resets()) is not None:
                shape = (*last_turns.shape[:-1], 1)
                is_fed &= ~tables.looked_up(jnp.broadcast_to(resets, shape), ids, axis)
            marked = Mark.STARTS.added_to(marked, is_fed)
        return cls(marked, ids, last_turns)

    @property
    def has_steps(self) -> Array:
        return self.last_turns >= 0

    @property
    def operands(self) -> dict[str, Array]:
        return {"flags": self.flags, "entries": self.ids}

    def fresh_steps(self) -> Array:
        return StepFlag.FROM_NOTHING.marks(self.flags) & ~Mark.STARTS.marks(self.flags)

    def run_starts(self, sequences: Sequences) -> tuple[Array, Array]:
        """For each step, the turn at which its segment begins, and whether its entry feeds that."""
        axis, reverse = sequences.time_axis, sequences.reverse
        tagged = 2 * turns_along(self.ids.shape, axis, reverse)
        tagged += Mark.STARTS.marks(self.flags).astype(tagged.dtype)
        is_first = StepFlag.FROM_NOTHING.marks(self.flags)
        latest = lax.cummax(jnp.where(is_first, tagged, 0), axis, reverse=reverse)
        return latest // 2, latest % 2 == 1
