"""Packed calls with a carry for each segment, beside those with one for each row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from cases.conv_cases import ConvCase
from cases.scan_cases import ScanCase
from cases.selective_cases import USUAL, SelectiveCase
from harness import timing
from harness.case import Case, Inputs, Measure, Row, near_baseline
from harness.contender import Contender, of_jax
from harness.op_rows import PeerFilter, relative_error

ALLOWANCE = 1.1


def all_cases(platform: str) -> list[tuple[Case, int]]:
    """Each with the segments in a row."""
    if platform == "cpu":
        return [(ScanCase("rg_lru", "pixels"), 8), (SelectiveCase("selective_scan", "pixels"), 8)]
    return [
        *((ScanCase(op, "wide"), 8) for op in ("indrnn_relu", "linear_scan", "rg_lru", "sru")),
        (ScanCase("linear_scan", "long"), 64),
        (ConvCase("causal_conv", "mamba", "bfloat16"), 8),
        (SelectiveCase("selective_scan", USUAL, "bfloat16"), 8),
        (SelectiveCase("selective_scan", "1x2048x1536", "bfloat16"), 64),
    ]


def _contender(case: Case, implementation: str, **options: Any) -> Contender:
    """The forward pass returns the carry too. The outputs alone have a cotangent."""
    op = functools.partial(case.function(implementation), return_carry=True, **options)
    return Contender(of_jax(op).forward, of_jax(lambda *x, **own: op(*x, **own)[1]).both)


def _packed(case: Case, count: int, inputs: Inputs, **options: Any) -> Inputs:
    rows, steps, _ = case.shape
    edges = jax.random.randint(jax.random.key(0), (rows, 1, count - 1), 0, steps)
    ids = (jnp.arange(steps)[None, :, None] >= edges).sum(-1)
    op = functools.partial(case.function(), segment_ids=ids, return_carry=True, **options)
    carry = op(*inputs.operands)[0]
    return inputs._replace(options={"segment_ids": ids, "initial_carry": carry})


def prepare(case: Case, count: int, wants: PeerFilter) -> Measure:
    own = {"num_segments": count}
    ours, packed = _contender(case, "kernel", **own), _contender(case, "kernel")
    plain = _contender(case, "xla", **own).forward
    inputs = _packed(case, count, case.inputs(0), **own)
    if not relative_error(ours.forward(*inputs)[1], plain(*inputs)[1]) <= case.tolerance:
        raise AssertionError(f"{case.name} differs from plain JAX")
    baseline = _packed(case, count, inputs)
    jax.block_until_ready([ours.both(*inputs), packed.forward(*baseline), packed.both(*baseline)])

    def measure() -> Row:
        row: Row = {"shape": case.shape, "peers": {}}
        sets = [_packed(case, count, each, **own) for each in case.input_sets()]
        row["forward_us"] = timing.device_time(ours.forward, sets)
        row["both_us"] = timing.device_time(ours.both, sets)
        if wants("plain JAX"):
            row["peers"]["plain JAX"] = {"forward_us": timing.wall_time(plain, sets)}
        sets = [_packed(case, count, each) for each in sets]
        row["baseline_forward_us"] = timing.device_time(packed.forward, sets)
        row["baseline_us"] = timing.device_time(packed.both, sets)
        return row | near_baseline(ALLOWANCE, "packed", row)

    return measure
