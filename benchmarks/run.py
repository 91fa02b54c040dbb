"""Times each row beside its floor, its peers and its target. docs/performance.md has the method."""

import argparse
import functools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

# CuPy and PyTorch need some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

import conv_cases
import conv_peers
import jax_ext
import model_rows
import op_rows
import potential_cases
import potential_peers
import scan_cases
import scan_peers
import timing
from cases import Case, Row
from contender import Peers
from op_rows import PeerFilter

COLUMNS = "{:46} {:>8} {:>8} {:>8} {:>7} {:>7}  {:27} {}"


def all_cases() -> dict[Case, Peers]:
    families = (
        (scan_cases, scan_peers),
        (conv_cases, conv_peers),
        (potential_cases, potential_peers),
    )
    platform = jax.default_backend()
    return {
        case: peers.peers_of(case) for own, peers in families for case in own.all_cases(platform)
    }


def all_rows() -> dict[str, Callable[[PeerFilter], Row]]:
    rows = {case.name: functools.partial(op_rows.run, case, x) for case, x in all_cases().items()}
    if jax.default_backend() == "cpu":
        return {**rows}
    for name, shape in model_rows.LAYER_SHAPES.items():
        rows[f"QRNNLayer/{name}"] = functools.partial(model_rows.qrnn_layer, shape)
    return {**rows, "pixel_mnist/step": model_rows.training_step}


def describe(row: Row) -> str:
    def cell(key: str, digits: int = 1) -> str:
        return f"{row[key]:.{digits}f}" if key in row else ""

    def peer(name: str, times: Row) -> str:
        if "skipped" in times:
            return f"{name} skipped ({times['skipped']})"
        return f"{name} {times['both_us']:.0f}"

    verdict = f"{'met' if row['met'] else 'MISSED'}: {row['target']}" if "target" in row else ""
    peers = ", ".join(peer(*item) for item in row["peers"].items())
    times = cell("forward_us"), cell("both_us"), cell("floor_us"), cell("times_floor", 2)
    return COLUMNS.format(row["name"], *times, cell("peak_mb", 0), verdict, peers).rstrip()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a regex for the rows' names")
    parser.add_argument(
        "--peers", type=re.compile, default="", help="a regex for the peers' names, such as none"
    )
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), help="where to write")
    arguments = parser.parse_args(argv)

    known = all_rows()
    if not (names := list(filter(arguments.only.search, known))):
        parser.error(f"--only matches none of {list(known)}")
    if not arguments.json.parent.is_dir():
        parser.error(f"--json must be in an existing folder, got {arguments.json}")

    setup = {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "jax_ext": jax_ext.__version__,
    }
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    print(
        COLUMNS.format(
            "µs", "forward", "both", "floor", "× floor", "peak MB", "target", "peers, both"
        )
    )
    rows = []
    for name in names:
        rows.append({"name": name} | known[name](lambda peer: bool(arguments.peers.search(peer))))
        print(describe(rows[-1]), flush=True)
        arguments.json.write_text(json.dumps(setup | {"rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    timing.keep_freed_memory()
    main()
