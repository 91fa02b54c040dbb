"""Rows with ten times the steps, or the rows, of another. Time and memory should follow."""

import dataclasses

from cases.conv_cases import ConvCase
from cases.scan_cases import ScanCase
from harness.case import Case, Row
from harness.contender import Peers

FACTOR = 10
ALLOWANCE = 1.1
BASE = "8x1024x1024"
GROWN = (f"8x{FACTOR * 1024}x1024", f"{FACTOR * 8}x1024x1024")


class Grown(Case):
    @property
    def name(self) -> str:
        return f"growth/{super().name}"

    @property
    def baseline(self) -> Case:
        return dataclasses.replace(self, shape_name=BASE)

    def verdict(self, row: Row) -> Row:
        time, memory = row["both_us"] / row["baseline_us"], row["peak_mb"] / row["baseline_mb"]
        met = max(time, memory) <= ALLOWANCE * FACTOR
        return {"target": f"{time:.1f}× time, {memory:.1f}× memory", "met": met}


class GrownScan(Grown, ScanCase):
    pass


class GrownConv(Grown, ConvCase):
    pass


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return []
    scans = ("indrnn_relu", "indrnn_tanh", "linear_scan", "rg_lru")
    return [
        *(GrownScan(op, shape) for op in scans for shape in GROWN),
        *(GrownConv("causal_conv", shape, option="W=4") for shape in GROWN),
    ]


def peers_of(_: Case) -> Peers:
    return {}
