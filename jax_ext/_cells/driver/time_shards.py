"""A recurrence on one shard of time. Only states and per-channel summaries cross devices."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_ext._cells.driver import reference
from jax_ext._cells.driver.spec import ScanSpec
from jax_ext._core import ffi
from jax_ext._core.spec import Arrays, cotangent
from jax_ext._sequence.steps import StepFlag, head, resumed, tail
from jax_ext._sharding.time_shards import TimeShards

# As in the kernels: past this, a composed map could overflow or cancel where a loop does not.
_MAX_GROWTH = 4096


def run(spec: ScanSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """The carry that leaves the last shard is 0 on the others, so that it can be summed."""
    start, end = "initial_carry", "final_carry"
    required = map(cotangent, spec.cell.inputs) if spec.backward else ["output"]
    if spec.backward:
        operands = operands | {"initial_carry": _state_before(spec, operands, shards)}
        start, end = cotangent(end), cotangent(start)
        shards = shards.flipped()
    if "flags" in operands:
        operands = operands | {"flags": resumed(operands["flags"], spec.time_axis, spec.reverse)}
    summary = dataclasses.replace(spec, results=(*required, end))
    rows = spec.result_shape(end, spec.output_shape(operands))
    first_start = operands.get(start, jnp.zeros(rows, spec.state_dtype))

    def start_after(ends: Array) -> Array:
        return jnp.where(shards.turn == 0, first_start, ends[shards.turn - 1])

    def relay(_: object, ends: Array) -> Array:
        """From each shard's last value to better ones. Each call makes one more of them exact."""
        return shards.gather(ffi.run(summary, operands | {start: start_after(ends)})[end])

    ends = relay(0, jnp.zeros((shards.count, *rows), spec.state_dtype))
    if shards.count > 2:
        rounds: Array | int = shards.count - 2
        if spec.backward or spec.cell.is_affine:
            ends = _chained(ends, shards.gather(_slope(summary, operands, start)))
            # Only relaying can tell a true NaN or overflow from one that composing has made.
            rounds = jnp.where(jnp.isfinite(ends[:-1]).all(), 0, rounds)
        ends = lax.fori_loop(0, rounds, relay, ends)

    results = ffi.run(spec, operands | {start: start_after(ends)})
    if end in results:
        results[end] = jnp.where(shards.turn == shards.count - 1, results[end], 0)
    return results


def _state_before(spec: ScanSpec, operands: Arrays, shards: TimeShards) -> Array:
    """What the forward pass started this shard's first valid step from, if not from nothing."""
    axis = spec.time_axis
    last_state = tail(operands["states"], 1, axis, spec.reverse).astype(spec.state_dtype)
    continues = shards.turn != 0
    if "flags" in operands:
        continues = StepFlag.CONTINUE.marks(head(operands["flags"], axis, spec.reverse))
    return jnp.where(continues, shards.from_earlier(last_state), operands.get("initial_carry", 0))


def _slope(summary: ScanSpec, operands: Arrays, start: str) -> Array:
    """How a shard's last value moves with its start, or NaN where that cannot be trusted."""
    slopes = reference.slopes(summary, operands)
    logs = jnp.log(jnp.abs(slopes))
    over_time: dict[str, Any] = {"axis": summary.time_axis, "keepdims": True}
    # In a tree of products, equal gates near 1 would all round the same way. So sum logarithms.
    if jnp.iscomplexobj(slopes):
        # Phases would too, so run the pass from 1. An input that no derivative needs is only added.
        added = {*summary.cell.inputs, "d_output"} - {*summary.cell.backward_inputs}
        silent = {name: jnp.zeros_like(x) for name, x in operands.items() if name in added}
        ones = jnp.ones_like(head(slopes, summary.time_axis, summary.reverse))
        slope = ffi.run(summary, operands | silent | {start: ones})[summary.results[-1]]
    else:
        slope = jnp.sign(slopes).prod(**over_time) * jnp.exp(logs.sum(**over_time))
    return jnp.where(jnp.maximum(logs, 0).sum(**over_time) <= math.log(_MAX_GROWTH), slope, jnp.nan)


def _chained(ends: Array, slopes: Array) -> Array:
    """The true last values, from those of shards that all but the first started from zero."""

    def link(start: Array, shard: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, end = shard
        return (slope * start + end,) * 2

    return jnp.concatenate([ends[:1], lax.scan(link, ends[0], (slopes[1:], ends[1:]))[1]])
