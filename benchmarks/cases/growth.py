"""Rows with ten times the steps, or the rows, of another. Time and memory should follow."""

import dataclasses

import jax

from cases.conv_cases import ConvCase
from cases.scan_cases import ScanCase
from cases.selective_cases import SelectiveCase
from cases.user_cases import UserCase
from harness.case import Case, Row, name_of
from harness.contender import Peers

FACTOR = 10
ALLOWANCE = 1.1
BASES = {"gpu": (8, 1024, 1024), "cpu": (8, 1024, 512)}
"""Large enough that no cache holds them."""


class Grown(Case):
    @property
    def name(self) -> str:
        return f"growth/{super().name}"

    @property
    def baseline(self) -> Case:
        return dataclasses.replace(self, shape_name=name_of(BASES[jax.default_backend()]))

    def verdict(self, row: Row) -> Row:
        time, memory = row["both_us"] / row["baseline_us"], row["peak_mb"] / row["baseline_mb"]
        met = max(time, memory) <= ALLOWANCE * FACTOR
        return {"target": f"{time:.1f}× time, {memory:.1f}× memory", "met": met}


class GrownScan(Grown, ScanCase):
    pass


class GrownConv(Grown, ConvCase):
    pass


class GrownUser(Grown, UserCase):
    pass


class GrownSelective(Grown, SelectiveCase):
    pass


def all_cases(platform: str) -> list[Case]:
    rows, steps, channels = BASES[platform]
    grown = (rows, FACTOR * steps, channels), (FACTOR * rows, steps, channels)
    scans = ("indrnn_relu", "indrnn_tanh", "linear_scan", "qrnn_pool", "rg_lru", "sru")
    return [
        case
        for shape in map(name_of, grown)
        for case in (
            *(GrownScan(op, shape) for op in scans),
            GrownUser("scan_adaptive_lif", shape, option="time_major"),
            GrownSelective("selective_scan", shape),
            GrownConv("causal_conv", shape, option="W=4"),
        )
    ]


def peers_of(_: Case) -> Peers:
    return {}
