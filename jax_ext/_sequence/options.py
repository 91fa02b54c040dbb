"""The options that every sequence op takes, and the step flags that they boil down to."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._core import checks
from jax_ext._core.checks import Shape
from jax_ext._sequence.steps import (
    StepFlag,
    as_positions,
    first_valid_turn,
    positions_along,
    shifted,
    turns_along,
    with_rank,
)

MAX_SEGMENTS = 1 << 20
"""So that a convolution's entries fit in 32 bits."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sequences:
    """How the steps of some data form sequences.

    The arrays that its methods return have the data's rank, with size 1 on the axes they lack.
    """

    initial_carry: Array | None
    has_started: Array | None
    """Where false, `initial_carry` stands for nothing."""
    reset_carry: Array | None
    seq_lengths: Array | None
    segment_ids: Array | None
    shape: Shape = dataclasses.field(metadata={"static": True})
    time_axis: int = dataclasses.field(metadata={"static": True})
    reverse: bool = dataclasses.field(metadata={"static": True})
    carried_steps: int | None = dataclasses.field(metadata={"static": True})
    """How many inputs the carry holds, or `None` if it is a state."""
    num_segments: int | None = dataclasses.field(metadata={"static": True})
    """How many carries a row has, if it has one for each segment. See entries.py."""

    @classmethod
    def checked(
        cls,
        name: str,
        shape: Shape,
        *,
        initial_carry: Any = None,
        has_started: Any = None,
        reset_carry: Any = None,
        seq_lengths: Any = None,
        segment_ids: Any = None,
        num_segments: int | None = None,
        reverse: bool = False,
        time_major: bool = False,
        blocks: int = 1,
        carried_steps: int | None = None,
        carry_array: Callable[[str, Any], Array] = checks.real_array,
    ) -> "Sequences":
        """Checks a user's options against the `shape` of the data called `name`.

        That data holds `blocks` values for each channel.
        """
        time_major = checks.flag("time_major", time_major)
        if len(shape) < 2:
            layout = "[T, ..., D]" if time_major else "[..., T, D]"
            raise ValueError(f"{name} must have shape {layout}, got {shape}")
        if shape[-1] % blocks:
            raise ValueError(f"{name} must have {blocks}·D values on its last axis, got {shape}")
        shape = (*shape[:-1], shape[-1] // blocks)
        time_axis = 0 if time_major else len(shape) - 2
        batch = shape[:time_axis] + shape[time_axis + 1 : -1]
        carries, of_rows = batch, f"the batch axes of {name}"
        if not batch:
            of_rows += ", which has only time and channels"
        of_carries = of_rows
        if num_segments is not None:
            num_segments = checks.size("num_segments", num_segments, least=1, most=MAX_SEGMENTS)
            if segment_ids is None:
                raise ValueError("num_segments needs segment_ids, which say whose carry is whose")
            carries, of_carries = (*batch, num_segments), f"{of_rows}, then S"

        def one_or_each(option: str, value: Array, shape: Shape, meaning: str) -> Array:
            if value.ndim != 0:
                checks.shape(option, value, shape, meaning)
            return value

        def per_carry(option: str, value: Any) -> Array:
            return one_or_each(option, checks.bool_array(option, value), carries, of_carries)

        if initial_carry is not None:
            initial_carry = carry_array("initial_carry", initial_carry)
        if has_started is not None:
            has_started = per_carry("initial_carry.started", has_started)
        if reset_carry is not None:
            reset_carry = per_carry("reset_carry", reset_carry)
        if seq_lengths is not None:
            lengths = checks.integer_array("seq_lengths", seq_lengths, saturate=True)
            seq_lengths = one_or_each("seq_lengths", lengths, batch, of_rows)
        if segment_ids is not None:
            segment_ids = checks.integer_array("segment_ids", segment_ids)
            checks.shape("segment_ids", segment_ids, shape[:-1], f"{name} without its last axis")
        reverse = checks.flag("reverse", reverse)
        options = initial_carry, has_started, reset_carry, seq_lengths, segment_ids
        sequences = cls(*options, shape, time_axis, reverse, carried_steps, num_segments)
        if initial_carry is not None:
            own_shape = (*_slots(carried_steps), shape[-1])
            meaning = "D" if carried_steps is None else "W - 1, D"
            sequences.check_carry("initial_carry", initial_carry, own_shape, meaning)
        return sequences

    def check_carry(self, name: str, value: Array, own_shape: Shape, meaning: str) -> None:
        """It broadcasts to `own_shape` for each row or entry. Rows may not pass for entries."""
        target = (*self.batch, *_slots(self.num_segments), *own_shape)
        meaning = f"[..., {meaning}]" if self.num_segments is None else f"[..., S, {meaning}]"
        checks.broadcasts(name, value, target, meaning)
        entry_axis = value.ndim - len(own_shape) - 1
        if self.num_segments is None or not 0 <= entry_axis < len(self.batch):
            return
        if value.shape[entry_axis] != 1 and checks.fits(value.shape, (*self.batch, *own_shape)):
            raise ValueError(
                f"{name} has shape {value.shape}, which could hold a carry for each row or for "
                f"each segment. Give it every axis of {target} ({meaning}), with a 1 where it is "
                "shared"
            )

    @property
    def batch(self) -> Shape:
        return self.shape[: self.time_axis] + self.shape[self.time_axis + 1 : -1]

    @property
    def carry_shape(self) -> Shape:
        return (*self.batch, *self._carry_axes, self.shape[-1])

    @property
    def _carry_axes(self) -> Shape:
        """Those between the batch axes and the channels."""
        return (*_slots(self.num_segments), *_slots(self.carried_steps))

    def result_axes(self, return_carry: bool) -> Any:
        """Which of the data's axes an op's results follow, as `sharded_like` takes it."""
        output = list(range(len(self.shape)))
        *batch, channels = (axis for axis in output if axis != self.time_axis)
        carry = [*batch, *(None for _ in self._carry_axes), channels]
        return (carry, output) if return_carry else output

    def start(self, dtype: np.dtype) -> Array | None:
        """The initial carry, with its own axes merged along time, or `None` for nothing."""
        if self.initial_carry is None:
            return None
        carry = jnp.broadcast_to(self.initial_carry.astype(dtype), self.carry_shape)
        if (resets := self._resets()) is not None:
            carry = jnp.where(jnp.expand_dims(resets, range(resets.ndim, carry.ndim)), 0, carry)
        merged = carry.reshape(*self.batch, math.prod(self._carry_axes), self.shape[-1])
        return jnp.moveaxis(merged, -2, self.time_axis)

    def as_carry(self, along_time: Array) -> Array:
        """From the layout that `start` has."""
        return jnp.moveaxis(along_time, self.time_axis, -2).reshape(self.carry_shape)

    def started(self, has_steps: Array) -> Array:
        """Whether each carry has met a step, or had started. Entries are given along time."""
        if self.initial_carry is not None:
            resets = self.resets()
            has_steps |= True if resets is None else ~resets
        started = jnp.moveaxis(has_steps, self.time_axis, -1)
        started = started.reshape(*started.shape[:-2], *_slots(self.num_segments))
        return jnp.broadcast_to(started, self.carry_shape[:-1])

    def has_steps(self) -> Array:
        valid = self.valid()
        valid = jnp.ones_like(self._positions(), bool) if valid is None else valid
        return valid.any(self.time_axis, keepdims=True)

    def resets(self) -> Array | None:
        """Which carries are ignored, or `None` if none is. A row's entries lie along time."""
        resets = self._resets()
        if resets is None:
            return None
        if resets.ndim == 0 or self.num_segments is None:
            return self._per_row(resets)
        return jnp.moveaxis(resets, -1, self.time_axis)[..., None]

    def _resets(self) -> Array | None:
        if self.has_started is None:
            return self.reset_carry
        return ~self.has_started | (False if self.reset_carry is None else self.reset_carry)

    def valid(self) -> Array | None:
        """Which steps are not padding, or `None` if all are valid."""
        valid = None
        if self.seq_lengths is not None:
            valid = self._positions() < self._per_row(as_positions(self.seq_lengths))
        if self.segment_ids is not None:
            has_id = self.segment_ids[..., None] >= 0
            valid = has_id if valid is None else valid & has_id
        return valid

    def flags(self) -> Array | None:
        """A `StepFlag` for each step, or `None` if every row is one whole segment."""
        return self._flags(self.valid())

    def fresh_steps(self) -> Array | None:
        """Which steps start from nothing, even where a zero carry could stand for it.

        `None` if none does.
        """
        valid, resets = self.valid(), self.resets()
        if valid is None and self.initial_carry is not None and resets is None:
            return None
        flags = self._flags(jnp.ones_like(self._positions(), bool) if valid is None else valid)
        if flags is None:
            return None
        is_fresh = StepFlag.FROM_NOTHING.marks(flags)
        return is_fresh if resets is None else is_fresh | StepFlag.FROM_CARRY.marks(flags) & resets

    def _flags(self, valid: Array | None) -> Array | None:
        if valid is None or self.shape[self.time_axis] == 0:
            return None
        continues = shifted(valid, self.time_axis, self.reverse)
        if self.segment_ids is not None:
            ids = self.segment_ids[..., None]
            continues &= ids == shifted(ids, self.time_axis, self.reverse)

        flags = jnp.where(continues, np.uint8(StepFlag.CONTINUE), np.uint8(StepFlag.FROM_NOTHING))
        if self.initial_carry is not None and self.num_segments is None:
            first = ~continues  # Lengths alone leave one segment, which saves a search.
            if self.segment_ids is not None:
                first = self._turns() == first_valid_turn(valid, self.time_axis, self.reverse)
            flags = jnp.where(first, np.uint8(StepFlag.FROM_CARRY), flags)
        return jnp.where(valid, flags, np.uint8(StepFlag.PADDING))

    def last_segment(self) -> tuple[Array, Array, Array]:
        """The turns at which each row's last segment begins and ends, and if the carry feeds it."""
        flags, ones = self.flags(), (1,) * len(self.shape)
        if flags is None:
            return (
                jnp.full(ones, 0),
                jnp.full(ones, self.shape[self.time_axis]),
                jnp.full(ones, True),
            )

        def last_turn(where: Array, otherwise: int) -> Array:
            return jnp.where(where, self._turns(), otherwise).max(self.time_axis, keepdims=True)

        valid = ~StepFlag.PADDING.marks(flags)
        is_fed = ~StepFlag.FROM_NOTHING.marks(flags).any(self.time_axis, keepdims=True)
        return (
            last_turn(valid & ~StepFlag.CONTINUE.marks(flags), 0),
            last_turn(valid, -1) + 1,
            is_fed,
        )

    def _positions(self) -> Array:
        return positions_along(self.shape, self.time_axis)

    def _turns(self) -> Array:
        return turns_along(self.shape, self.time_axis, self.reverse)

    def _per_row(self, values: Array) -> Array:
        if values.ndim == 0:
            return with_rank(values, len(self.shape))
        return jnp.expand_dims(values, (self.time_axis, -1))


def _slots(carried_steps: int | None) -> Shape:
    return () if carried_steps is None else (carried_steps,)
