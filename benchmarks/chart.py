"""Draws the rows that have peers, from a report of run.py, as multiples of their floors."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from harness.case import Row
from peers import conv_peers, scan_peers

PLAIN_JAX = (*scan_peers.IN_JAX, *conv_peers.IN_JAX)
# Arithmetic bounds the first two, the sweep has too many rows, and the rest are forward passes.
LEFT_OUT = ("potential", "selective", "sweep", "scan_advantage", "jvp")
SERIES: dict[str, dict[str, Any]] = {
    "jax_ext": {"marker": "o", "color": "#0072b2", "zorder": 3},
    "best plain JAX": {"marker": "s", "color": "#999999"},
    "best other kernel": {"marker": "D", "color": "#e69f00"},
}


def _multiples(row: Row) -> list[float]:
    """One for each of `SERIES`: NaN where there is no such peer."""
    peers = {name: peer["both_us"] for name, peer in row["peers"].items() if "both_us" in peer}
    in_jax = min((peers[name] for name in peers if name in PLAIN_JAX), default=math.nan)
    others = min((peers[name] for name in peers if name not in PLAIN_JAX), default=math.nan)
    return [time / row["floor_us"] for time in (row["both_us"], in_jax, others)]


def draw(report: dict[str, Any]) -> Figure:
    rows = {
        ", ".join(row["name"].split("/")[:2]): _multiples(row)
        for row in report["rows"]
        if "floor_us" in row and row["peers"] and not row["name"].startswith(LEFT_OUT)
    }
    if not rows:
        raise ValueError("the report has no row with a floor and a peer")
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, multiples in zip(SERIES, zip(*rows.values(), strict=True), strict=True):
        axes.scatter(multiples, range(len(rows)), label=name, **SERIES[name])
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel(f"Forward plus backward, over the memory floor ({report['device']})")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=len(SERIES), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, help="where to write, such as chart.svg")
    arguments = parser.parse_args()
    # The same report then gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure = draw(json.loads(arguments.report.read_text()))
        figure.savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
