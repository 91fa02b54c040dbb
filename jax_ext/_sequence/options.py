"""The options that every sequence op takes, and the step flags that they boil down to."""

import dataclasses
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

        def per_row(option: str, value: Array) -> Array:
            if value.ndim != 0:
                checks.shape(option, value, batch, f"the batch axes of {name}")
            return value

        if initial_carry is not None:
            initial_carry = carry_array("initial_carry", initial_carry)
            slots, meaning = _slots(carried_steps), "D" if carried_steps is None else "W - 1, D"
            carry_shape = (*batch, *slots, shape[-1])
            checks.broadcasts("initial_carry", initial_carry, carry_shape, f"[..., {meaning}]")
        if has_started is not None:
            option = "initial_carry.started"
            has_started = per_row(option, checks.bool_array(option, has_started))
        if reset_carry is not None:
            reset_carry = per_row("reset_carry", checks.bool_array("reset_carry", reset_carry))
        if seq_lengths is not None:
            lengths = checks.integer_array("seq_lengths", seq_lengths, saturate=True)
            seq_lengths = per_row("seq_lengths", lengths)
        if segment_ids is not None:
            segment_ids = checks.integer_array("segment_ids", segment_ids)
            checks.shape("segment_ids", segment_ids, shape[:-1], f"{name} without its last axis")
        reverse = checks.flag("reverse", reverse)
        options = initial_carry, has_started, reset_carry, seq_lengths, segment_ids
        return cls(*options, shape, time_axis, reverse, carried_steps)

    @property
    def carry_shape(self) -> Shape:
        *batch, channels = self.shape[: self.time_axis] + self.shape[self.time_axis + 1 :]
        return (*batch, *_slots(self.carried_steps), channels)

    def result_axes(self, return_carry: bool) -> Any:
        """Which of the data's axes an op's results follow, as `sharded_like` takes it."""
        output = list(range(len(self.shape)))
        *batch, channels = (axis for axis in output if axis != self.time_axis)
        carry = [*batch, *(None for _ in _slots(self.carried_steps)), channels]
        return (carry, output) if return_carry else output

    def start(self, dtype: np.dtype) -> Array | None:
        """What comes before each row's first valid step, or `None` for nothing."""
        if self.initial_carry is None:
            return None
        carry = jnp.broadcast_to(self.initial_carry.astype(dtype), self.carry_shape)
        if self.carried_steps is None:
            carry = jnp.expand_dims(carry, self.time_axis)
        else:
            carry = jnp.moveaxis(carry, -2, self.time_axis)
        resets = self._resets()
        return carry if resets is None else jnp.where(resets, 0, carry)

    def ends_started(self) -> Array:
        """Bools `[...]`: whether a row has a valid step, or a carry that has started."""
        valid, resets = self.valid(), self._resets()
        valid = jnp.ones_like(self._positions(), bool) if valid is None else valid
        started = valid.any(self.time_axis, keepdims=True)
        if self.initial_carry is not None:
            started |= True if resets is None else ~resets
        return jnp.broadcast_to(started.squeeze((self.time_axis, -1)), self.carry_shape[:-1])

    def _resets(self) -> Array | None:
        """Which rows ignore `initial_carry`, or `None` if none does."""
        resets = None if self.reset_carry is None else self._per_row(self.reset_carry)
        if self.has_started is None:
            return resets
        is_unstarted = ~self._per_row(self.has_started)
        return is_unstarted if resets is None else resets | is_unstarted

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
        valid, resets = self.valid(), self._resets()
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
        if self.initial_carry is not None:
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
