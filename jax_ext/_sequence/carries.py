"""How a recurrence's carry reaches its kernel, and comes back: a row's, or each segment's."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._core.spec import Arrays
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.options import Sequences


class Carries:
    operands: Arrays
    """The sequence options, by the names in docs/ffi.md."""

    def __init__(self, sequences: Sequences, dtype: np.dtype) -> None:
        self._sequences, self._start = sequences, sequences.start(dtype)
        self._entries = None if sequences.num_segments is None else Entries.of(sequences)
        if self._entries is None:
            given = {"flags": sequences.flags(), "initial_carry": self._start}
        else:
            given = {**self._entries.operands, "starts": self._start}
        self.operands = {name: array for name, array in given.items() if array is not None}

    def final(self, last_states: Array) -> Array:
        """From the kernel's `final_carry` or `ends`."""
        sequences = self._sequences
        if self._entries is not None and self._start is not None:
            slots = sequences.carried_steps or 1
            has_steps = jnp.repeat(self._entries.has_steps, slots, sequences.time_axis)
            last_states = jnp.where(has_steps, last_states, self._start)
        return sequences.as_carry(last_states)
