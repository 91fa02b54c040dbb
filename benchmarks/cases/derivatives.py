"""`jvp` and Hessian-vector products in every operand, beside `implementation="xla"`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cases.conv_cases import ConvCase
from cases.scan_cases import ScanCase
from cases.user_cases import UserCase
from harness import timing
from harness.case import Case, Measure, Row, within
from harness.op_rows import PeerFilter, relative_error

JVP_ALLOWANCE = 1.3
Operands = tuple[Array, ...]


def jvp(op: Callable[..., Array], operands: Operands, tangents: Operands) -> Any:
    return jax.jvp(op, operands, tangents)


def hessian_product(op: Callable[..., Array], operands: Operands, tangents: Operands) -> Any:
    """Forward over reverse, of half the outputs' squared norm."""
    gradient = jax.grad(lambda own: jnp.square(op(*own)).sum() / 2)
    return jax.jvp(gradient, (operands,), (tangents,))[1]


KINDS = {"jvp": jvp, "hvp": hessian_product}


def all_cases(platform: str) -> list[Case]:
    shape = "pixels" if platform == "cpu" else "wide"
    return [
        *(ScanCase(op, shape) for op in ("indrnn_tanh", "linear_scan", "rg_lru")),
        UserCase("scan_biquad", shape),
        ConvCase("row_conv", "pixels" if platform == "cpu" else "speech"),
        *([] if platform == "cpu" else [ConvCase("causal_conv", "mamba")]),
    ]


def prepare(kind: str, case: Case, wants: PeerFilter) -> Measure:
    ours, plain = (
        jax.jit(functools.partial(KINDS[kind], case.function(each))) for each in ("kernel", "xla")
    )

    def arguments(seed: int) -> tuple[Operands, Operands]:
        return case.inputs(2 * seed).operands, case.inputs(2 * seed + 1).operands

    for actual, expected in zip(ours(*arguments(0)), plain(*arguments(0)), strict=True):
        if not (error := relative_error(actual, expected)) <= 10 * case.tolerance:
            raise AssertionError(f"{kind} of {case.name} is off by {error:.2g}")

    def measure() -> Row:
        copies = timing.copies_needed(case.output_bytes)
        sets = jax.block_until_ready([*map(arguments, range(copies))])
        row: Row = {"shape": case.shape, "both_us": timing.device_time(ours, sets), "peers": {}}
        if wants("plain JAX"):
            row["wall_us"] = timing.wall_time(ours, sets)
            row["peers"]["plain JAX"] = {
                "both_us": timing.wall_time(plain, sets),
                "wall_clock": True,
            }
        if kind != "jvp":
            return row
        traffic = 2 * (sum(x.nbytes for x in sets[0][0]) + case.output_bytes)
        row["floor_us"] = traffic / timing.bandwidth()
        row["times_floor"] = row["both_us"] / row["floor_us"]
        return row | within(JVP_ALLOWANCE, row)

    return measure
