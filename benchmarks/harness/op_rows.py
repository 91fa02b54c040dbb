"""Rows for single ops: ours beside its floor, its target and its peers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from harness import timing
from harness.case import Case, Inputs, Measure, Row, at_least_float32
from harness.contender import Contender, Peers, of_jax, ready

PeerFilter = Callable[[str], object]
Timer = Callable[[list[Inputs]], Row]


@jax.jit
def relative_error(actual: Array, expected: Array) -> Array:
    actual, expected = (x.astype(at_least_float32(x.dtype)) for x in (actual, expected))
    error = jnp.linalg.norm(actual - expected)
    return jnp.where(error == 0, 0, error / jnp.linalg.norm(expected))


def _checked(contender: Contender, case: Case, inputs: Inputs, expected: Any) -> Timer:
    """Compiles a contender, and checks its results."""
    arguments = jax.block_until_ready(contender.prepare(inputs))
    results = contender.restore(contender.both(*arguments))
    for index, pair in enumerate(zip(results, expected, strict=True)):
        if not (error := relative_error(*pair)) <= case.tolerance:
            raise AssertionError(f"{case.name}: result {index} is off by {error:.2g}")
    jax.block_until_ready(contender.forward(*arguments))
    facts: Row = {"wall_clock": contender.clock is timing.wall_time}
    if contender.memory:
        facts["peak_mb"] = contender.memory(*arguments) / 1e6

    def timer(input_sets: list[Inputs]) -> Row:
        sets = jax.block_until_ready(list(map(contender.prepare, input_sets)))
        return facts | {
            "forward_us": contender.clock(contender.forward, sets),
            "both_us": contender.clock(contender.both, sets),
        }

    return timer


def prepare(case: Case, peers: Peers, wants: PeerFilter) -> Measure:
    with_its_dtype = jax.enable_x64(case.dtype == "float64")
    return with_its_dtype(with_its_dtype(_prepare)(case, peers, wants))


def _prepare(case: Case, peers: Peers, wants: PeerFilter) -> Measure:
    inputs = case.inputs(0)
    expected = jax.block_until_ready(of_jax(case.function("xla")).both(*inputs))
    check = functools.partial(_checked, case=case, inputs=inputs, expected=expected)
    ours = of_jax(case.function(case.implementation))
    time_ours = check(ours)
    peer_timers, skipped = ready(
        lambda name: list(map(check, peers[name](case))), filter(wants, peers)
    )

    def measure() -> Row:
        floor = case.passes * case.output_bytes / timing.bandwidth()
        sets = case.input_sets()
        row: Row = {"shape": case.shape, "floor_us": floor} | time_ours(sets)
        row["times_floor"] = row["both_us"] / row["floor_us"]
        row["peers"] = {name: _best(x, sets) for name, x in peer_timers.items()} | skipped
        if any(peer.get("wall_clock") for peer in row["peers"].values()):
            row["wall_us"] = timing.wall_time(ours.both, sets)
        if (other := case.baseline) is not None:
            baseline, sets = of_jax(other.function()), other.input_sets()
            row["baseline_us"] = timing.device_time(baseline.both, sets)
            row["baseline_mb"] = baseline.memory(*sets[0]) / 1e6 if baseline.memory else None
        return row | case.verdict(row)

    return measure


def _best(settings: list[Timer], sets: list[Inputs]) -> Row:
    times = [timer(sets) for timer in settings]
    return {key: min(each[key] for each in times) for key in times[0]}
