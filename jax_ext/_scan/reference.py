"""A step's loop in plain JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ext._core import tables
from jax_ext._core.tables import Mark
from jax_ext._scan.graph import Step
from jax_ext._scan.padding import Padding, where
from jax_ext._sequence.steps import StepFlag, positions_along
from jax_ext._sharding.operands import partitions


class Loop(NamedTuple):
    final_states: Sequence[Array]
    outputs: Sequence[Array]
    """Those of padded steps are not yet 0."""
    states: Sequence[Array]
    """As each step was handed them."""
    next_states: Sequence[Array]


def time_first(array: Array, axis: int) -> Array:
    """`lax.scan` also needs that axis whole on each device."""
    moved = jnp.moveaxis(array, axis, 0)
    spec = partitions(moved)
    return moved if spec[0] is None else jax.reshard(moved, jax.P(None, *spec[1:]))


def run(
    step: Step,
    params: Sequence[Array],
    starts: Sequence[Array],
    inputs: Sequence[Array],
    flags: Array | None,
    inits: Sequence[Array] | None,
    looked_up: Sequence[Array] = (),
    *,
    length: int,
    reverse: bool,
    unroll: int | bool = 1,
    scans_params: bool = False,
) -> Loop:
    """Time comes first, and `flags` is `[T, ...]`. Padded steps' inputs must have been replayed.

    Without `inits`, segments start from 0. A marked one starts from what its step has `looked_up`.
    The gradients of parameters that are scanned are summed as a tree. In the loop's carry, rounding
    would add up, but no copy is made for each step.
    """
    copies = [jnp.broadcast_to(x, (length, *x.shape)) for x in params if scans_params]
    stand_ins: list[Array] = []
    if flags is not None:
        padding = Padding.of(flags, 0, reverse)
        stand_ins = [padding.borrowed(start[None])[0] for start in starts]
        inits = inits or [jnp.zeros_like(start) for start in starts]
        params = [] if scans_params else [padding.guarded(param) for param in params]

    def advance(states: list[Array], own: Any) -> tuple[list[Array], Any]:
        flag, operands, copied, own_starts = own
        if flag is not None:
            copied = [padding.guarded(param) for param in copied]

        def unless(
            kind: StepFlag | Mark, usual: Sequence[Array], others: Sequence[Array]
        ) -> list[Array]:
            if flag is None:
                return list(usual)
            return [where(kind.marks(flag), *pair) for pair in zip(others, usual, strict=True)]

        seen = states if inits is None else unless(StepFlag.FROM_NOTHING, states, inits)
        seen = unless(Mark.STARTS, seen, own_starts) if own_starts else seen
        seen = unless(StepFlag.PADDING, seen, stand_ins)
        results = step.graph(*(copied or params), *seen, *operands)
        next_states = unless(StepFlag.PADDING, results[: len(states)], states)
        return next_states, (results[len(states) :], states, next_states)

    # A symbolic length cannot be passed.
    steps = None if inputs or copies or flags is not None else length
    final, stacks = lax.scan(
        advance, list(starts), (flags, inputs, copies, looked_up), steps, reverse, unroll
    )
    return Loop(final, *stacks)


def ends(next_states: Sequence[Array], flags: Array, entries: Array, count: int) -> list[Array]:
    """The tables that marked steps leave their states in. Time and entries come first."""
    marked = jnp.where(Mark.ENDS.marks(flags), entries, -1)
    steps, _ = tables.last_of_each(positions_along(marked.shape, 0), marked, count, 0)
    return [tables.looked_up(states, steps, 0) for states in next_states]
