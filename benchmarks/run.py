"""Times each row beside its floor, its peers and its target. docs/performance.md has the method."""

import argparse
import functools
import itertools
import json
import os
import re
from importlib import metadata
from pathlib import Path

# CuPy and PyTorch need some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

import jax_ext
from cases import (
    conv_cases,
    decoding,
    derivatives,
    first_use,
    growth,
    model_rows,
    potential_cases,
    prefill,
    scan_cases,
    selective_cases,
    stacked_cache,
    sweep,
    user_cases,
)
from harness import op_rows, timing, workers
from harness.case import Case, Row
from harness.contender import Peers
from harness.op_rows import PeerFilter
from peers import conv_peers, potential_peers, scan_peers, selective_peers, user_peers

COLUMNS = "{:46} {:>8} {:>8} {:>8} {:>7} {:>7}  {:27} {}"
PEER_PACKAGES = ("flax", "torch", "triton", "accelerated-scan", "fla-core", "mamba-ssm")


def all_cases() -> dict[Case, Peers]:
    families = (
        (scan_cases, scan_peers),
        (user_cases, user_peers),
        (selective_cases, selective_peers),
        (conv_cases, conv_peers),
        (potential_cases, potential_peers),
        (sweep, sweep),
        (growth, growth),
    )
    platform = jax.default_backend()
    return {
        case: peers.peers_of(case) for own, peers in families for case in own.all_cases(platform)
    }


def all_rows(wants: PeerFilter) -> dict[str, workers.Prepare]:
    cases = all_cases()
    rows: dict[str, workers.Prepare] = {
        case.name: functools.partial(op_rows.prepare, case, cases[case], wants) for case in cases
    }
    platform = jax.default_backend()
    for op, (name, sizes) in itertools.product(decoding.OPS, decoding.SHAPES.items()):
        rows[f"decoding/{op}/{name}"] = functools.partial(decoding.prepare, op, sizes)
    for case, count in prefill.all_cases(platform):
        rows[f"prefill/{case.name}"] = functools.partial(prefill.prepare, case, count, wants)
    for kind, case in itertools.product(derivatives.KINDS, derivatives.all_cases(platform)):
        rows[f"{kind}/{case.name}"] = functools.partial(derivatives.prepare, kind, case, wants)
    if platform == "cpu":
        return rows
    for name, shape in model_rows.LAYER_SHAPES.items():
        rows[f"QRNNLayer/{name}"] = functools.partial(model_rows.qrnn_layer, shape, wants)
    rows["pixel_mnist/step"] = functools.partial(model_rows.training_step, wants)
    rows["spiking/step"] = model_rows.spiking_step
    for each in stacked_cache.CASES:
        name = f"stacked_cache/{each.op}/{each.shape_name}"
        rows[name] = functools.partial(stacked_cache.prepare, each)
    for case in filter(first_use.is_sampled, cases):
        rows[f"first_use/{case.name}"] = functools.partial(first_use.prepare, case)
    return rows


def describe_setup() -> dict[str, str]:
    peers = {x.name: x.version for name in PEER_PACKAGES for x in metadata.distributions(name=name)}
    device = jax.devices()[0].device_kind
    return {"device": device, "jax": jax.__version__, "jax_ext": jax_ext.__version__} | peers


def describe(row: Row) -> str:
    if "failure" in row:
        return f"{row['name']} FAILED\n{row['failure']}"

    def cell(key: str, digits: int = 1) -> str:
        return f"{row[key]:.{digits}f}" if key in row else ""

    def peer(name: str, times: Row) -> str:
        if "skipped" in times:
            return f"{name} skipped ({times['skipped']})"
        if "both_us" not in times:
            return f"{name} forward {times['forward_us']:.0f}"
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
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile at once")
    arguments = parser.parse_args(argv)

    known = all_rows(arguments.peers.search)
    if not (chosen := {name: known[name] for name in filter(arguments.only.search, known)}):
        parser.error(f"--only matches none of {list(known)}")
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {arguments.jobs}")
    if not arguments.json.parent.is_dir():
        parser.error(f"--json must be in an existing folder, got {arguments.json}")

    setup = describe_setup()
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    print(
        COLUMNS.format(
            "µs", "forward", "both", "floor", "× floor", "peak MB", "target", "peers, both"
        )
    )
    rows = {}
    for name, row in workers.measured(chosen, arguments.jobs):
        rows[name] = {"name": name} | row
        print(describe(rows[name]), flush=True)
        in_order = [rows[name] for name in chosen if name in rows]
        arguments.json.write_text(json.dumps(setup | {"rows": in_order}, indent=1) + "\n")
    if failed := [name for name in rows if "failure" in rows[name]]:
        raise SystemExit(f"these rows failed: {failed}")


if __name__ == "__main__":
    timing.keep_freed_memory()
    main()
