"""The options that every sequence op takes, and the step flags that they boil down to."""

import dataclasses
import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext import _checks
from jax_ext._checks import Shape
from jax_ext._segments import as_positions


class StepFlag(enum.IntEnum):
    """Where a step's previous state comes from. The values are part of the FFI format."""

    PADDING = 0
    CONTINUE = 1
    FROM_NOTHING = 2
    FROM_CARRY = 3

    def marks(self, flags: Array) -> Array:
        return flags == np.uint8(self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sequences:
    """How the steps of some data form sequences.

    The arrays that its methods return have the data's rank, with size 1 on the axes they lack.
    """

    initial_carry: Array | None
    reset_carry: Array | None
    seq_lengths: Array | None
    segment_ids: Array | None
    shape: Shape = dataclasses.field(metadata={"static": True})
    time_axis: int = dataclasses.field(metadata={"static": True})
    reverse: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls,
        name: str,
        shape: Shape,
        *,
        initial_carry: Any = None,
        reset_carry: Any = None,
        seq_lengths: Any = None,
        segment_ids: Any = None,
        reverse: bool = False,
        time_major: bool = False,
    ) -> "Sequences":
        """Checks a user's options against the `shape` of the data called `name`."""
        time_major = _checks.flag("time_major", time_major)
        if len(shape) < 2:
            layout = "[T, ..., D]" if time_major else "[..., T, D]"
            raise ValueError(f"{name} must have shape {layout}, got {shape}")
        time_axis = 0 if time_major else len(shape) - 2
        batch = shape[:time_axis] + shape[time_axis + 1 : -1]

        def per_row(option: str, value: Array) -> Array:
            if value.ndim != 0:
                _checks.shape(option, value, batch, f"the batch axes of {name}")
            return value

        if initial_carry is not None:
            initial_carry = _checks.real_array("initial_carry", initial_carry)
            _checks.broadcasts("initial_carry", initial_carry, (*batch, shape[-1]), "[..., D]")
        if reset_carry is not None:
            reset_carry = per_row("reset_carry", _checks.bool_array("reset_carry", reset_carry))
        if seq_lengths is not None:
            lengths = _checks.integer_array("seq_lengths", seq_lengths, saturate=True)
            seq_lengths = per_row("seq_lengths", lengths)
        if segment_ids is not None:
            segment_ids = _checks.integer_array("segment_ids", segment_ids)
            _checks.shape("segment_ids", segment_ids, shape[:-1], f"{name} without its last axis")
        reverse = _checks.flag("reverse", reverse)
        return cls(initial_carry, reset_carry, seq_lengths, segment_ids, shape, time_axis, reverse)

    @property
    def carry_shape(self) -> Shape:
        return self.shape[: self.time_axis] + self.shape[self.time_axis + 1 :]

    def start(self, dtype: np.dtype) -> Array | None:
        """The state before each row's first valid step, or `None` for nothing."""
        if self.initial_carry is None:
            return None
        carry = jnp.broadcast_to(self.initial_carry.astype(dtype), self.carry_shape)
        carry = jnp.expand_dims(carry, self.time_axis)
        if self.reset_carry is None:
            return carry
        return jnp.where(self._per_row(self.reset_carry), 0, carry)

    def valid(self) -> Array | None:
        """Which steps are not padding, or `None` if all are valid."""
        valid = None
        if self.seq_lengths is not None:
            valid = self._positions() < self._lengths(self.seq_lengths)
        if self.segment_ids is not None:
            has_id = self.segment_ids[..., None] >= 0
            valid = has_id if valid is None else valid & has_id
        return valid

    def flags(self) -> Array | None:
        """A `StepFlag` for each step, or `None` if every row is one whole segment."""
        valid = self.valid()
        if valid is None or self.shape[self.time_axis] == 0:
            return None
        continues = self._shifted(valid)
        if self.segment_ids is not None:
            ids = self.segment_ids[..., None]
            continues &= ids == self._shifted(ids)

        flags = jnp.where(continues, np.uint8(StepFlag.CONTINUE), np.uint8(StepFlag.FROM_NOTHING))
        if self.initial_carry is not None:
            # Lengths alone leave one segment, which saves searching for the first.
            first = ~continues if self.segment_ids is None else self._first_of(valid)
            flags = jnp.where(first, np.uint8(StepFlag.FROM_CARRY), flags)
        return jnp.where(valid, flags, np.uint8(StepFlag.PADDING))

    def flip_valid_steps(self, values: Array) -> Array:
        """Reverses each row as far as its length, and leaves the padding where it is."""
        if self.seq_lengths is None:
            return jnp.flip(values, self.time_axis)
        positions = self._positions()
        lengths = jnp.minimum(self._lengths(self.seq_lengths), self.shape[self.time_axis])
        sources = jnp.where(positions < lengths, lengths - 1 - positions, positions)
        return jnp.take_along_axis(values, sources, self.time_axis)

    def _lengths(self, seq_lengths: Array) -> Array:
        return self._per_row(as_positions(seq_lengths))

    def _shifted(self, values: Array) -> Array:
        return previous_step(values, self.time_axis, self.reverse)

    def _first_of(self, valid: Array) -> Array:
        positions = self._positions()
        order = -positions if self.reverse else positions
        never = jnp.iinfo(order.dtype).max
        return order == jnp.where(valid, order, never).min(self.time_axis, keepdims=True)

    def _positions(self) -> Array:
        shape = [1] * len(self.shape)
        shape[self.time_axis] = self.shape[self.time_axis]
        return lax.broadcasted_iota(jax.dtypes.canonicalize_dtype(np.int64), shape, self.time_axis)

    def _per_row(self, values: Array) -> Array:
        if values.ndim == 0:
            return with_rank(values, len(self.shape))
        return jnp.expand_dims(values, (self.time_axis, -1))


def with_rank(values: Array, rank: int) -> Array:
    """Adds leading axes of size 1."""
    return lax.expand_dims(values, range(rank - values.ndim))


def previous_step(values: Array, time_axis: int, reverse: bool) -> Array:
    """Each step's predecessor in the order of consumption, and 0 for the first."""
    padding = [(0, 0, 0)] * values.ndim
    padding[time_axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(values, np.zeros((), values.dtype), padding)
