"""A carry for each segment. The kernels are given what it adds to the segment's first steps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._conv.spec import ConvSpec
from jax_ext._core import derivative
from jax_ext._core.spec import Arrays
from jax_ext._core.tables import Mark
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import turns_along


def operands(spec: ConvSpec, w: Array, carries: Array, sequences: Sequences) -> Arrays:
    """`carries` is as `Sequences.start` gives it. Each of an entry's W - 1 steps gets an entry."""
    axis, slots, entries = spec.time_axis, spec.taps - 1, Entries.of(sequences)
    by_entry = (*carries.shape[:axis], sequences.num_segments, slots, *carries.shape[axis + 1 :])
    # An entry without steps feeds nothing, so a NaN in it must not reach the filter's gradient.
    used = jnp.where(jnp.expand_dims(entries.has_steps, axis + 1), carries.reshape(by_entry), 0)
    alone = dataclasses.replace(
        spec.with_batch_axis(axis, is_group=False),
        reverse=False,
        silu=False,
        data_dtype=spec.state_dtype,
        entry_count=None,
    )
    used = used.astype(spec.state_dtype)
    own = {"x": jnp.zeros_like(used), "w": jnp.expand_dims(w, axis), "initial_carry": used}
    with jax.named_scope("segment_heads"):
        starts = derivative.run(alone, own)["output"].reshape(carries.shape)

    begins, is_fed = entries.run_starts(sequences)
    ages = turns_along(begins.shape, axis, spec.reverse) - begins
    is_head = is_fed & (entries.ids >= 0) & (ages < slots)
    return {
        "flags": Mark.STARTS.added_to(entries.flags, is_head),
        "entries": jnp.where(is_head, entries.ids * slots + ages.astype(np.int32), -1),
        "starts": starts,
    }
