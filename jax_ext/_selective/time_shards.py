"""A selective scan on one shard of time. Only states, ΣΔ and cotangents cross devices.

Over a shard, a state decays by `exp(a·ΣΔ)` and gains what it would from 0. So does an adjoint.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core import ffi
from jax_ext._core.roles import primal
from jax_ext._core.spec import Arrays
from jax_ext._selective.reference import step_sizes
from jax_ext._selective.spec import SelectiveSpec
from jax_ext._sequence.steps import StepFlag, turns_along
from jax_ext._sharding.time_shards import TimeShards


def run(spec: SelectiveSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """A result without steps is 0 on all shards but one, or a share, so that it can be summed."""
    forward = dataclasses.replace(spec, backward=False)
    primals = {name: x for name, x in operands.items() if name == primal(name) != "saved"}
    primals = _started(forward, primals, "initial_carry", "final_carry", shards)
    if spec.backward:
        # The saved states lie as whole rows need them, so a shard finds its own again.
        operands = operands | primals | ffi.run(forward.giving(("saved",)), primals)
        operands = _started(spec, operands, "d_final_carry", "d_initial_carry", shards.flipped())
        return shards.flipped().from_last(ffi.run(spec, operands), ["d_initial_carry"])
    results = ffi.run(spec.giving(tuple(x for x in spec.results if x != "saved")), primals)
    if "saved" in spec.results:
        results["saved"] = _saved_for_whole_rows(spec, primals, shards)
    return shards.from_last(results, ["final_carry"])


def _started(
    spec: SelectiveSpec, operands: Arrays, start: str, end: str, shards: TimeShards
) -> Arrays:
    """With this shard's `start` in place of the row's."""
    others = {name: x for name, x in operands.items() if name != start}
    offset = ffi.run(spec.giving((end,)), others)[end]
    delta, is_cut = step_sizes(spec, operands), jnp.asarray(False)
    if (flags := operands.get("flags")) is not None:
        delta = jnp.where(StepFlag.PADDING.marks(flags), 0, delta)
        is_cut = StepFlag.FROM_NOTHING.marks(flags).any(spec.time_axis, keepdims=True)
    # The decay could overflow where the state does not, so it is applied as its root, twice.
    span = delta.sum(spec.time_axis, keepdims=True)

    def link(value: Array, shard: tuple[Array, ...]) -> tuple[Array, Array]:
        span, is_cut, offset = shard
        root = jnp.where(span == 0, 1, jnp.exp(span / 2 * operands["a"]))  # even if `a` is infinite
        return jnp.where(is_cut | (value == 0), offset, value * root * root + offset), value

    first = jnp.broadcast_to(operands.get(start, jnp.zeros((), offset.dtype)), offset.shape)
    _, starts = lax.scan(link, first, tuple(map(shards.gather, (span, is_cut, offset))))
    return others | {start: starts[shards.turn]}


def _saved_for_whole_rows(spec: SelectiveSpec, operands: Arrays, shards: TimeShards) -> Array:
    """For a backward pass that is not cut in time. One that is leaves this as dead code.

    Padding goes before the shard, so that its intervals line up with the row's.
    """
    axis, interval, shape = spec.time_axis, spec.cuts.interval, spec.output_shape(operands)
    steps, lead = shape[axis], interval + shards.turn * shape[axis] % interval
    longer = (*shape[:axis], steps + 2 * interval, *shape[axis + 1 :])
    turns = turns_along(longer, axis, spec.reverse) - lead
    positions = (steps - 1 - turns if spec.reverse else turns).ravel()
    per_step = spec.with_steps(operands)
    padded = {name: jnp.take(x, positions, axis, mode="clip") for name, x in per_step.items()}
    flags = padded.get("flags", np.uint8(StepFlag.CONTINUE))
    padded["flags"] = jnp.where((turns >= 0) & (turns < steps), flags, np.uint8(StepFlag.PADDING))
    own = ffi.run(spec.giving(("saved",)), operands | padded)["saved"]

    sets, states = np.divmod(np.arange(spec.role("saved").slots(steps * shards.count)), spec.states)
    owners = (sets + 1) * interval // steps
    slots = (sets + 1 - owners * steps // interval) * spec.states + states
    is_own = jnp.expand_dims(shards.turn == owners, [x for x in range(own.ndim) if x != axis])
    return jnp.where(is_own, jnp.take(own, slots, axis), 0)
