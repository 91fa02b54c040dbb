"""Times each row beside its floor, its peers and its target. docs/performance.md has the method."""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

# CuPy needs some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import contenders
import jax_ext
import pixel_mnist
import timing
from cases import SERIAL_NANOSECONDS_A_STEP, SHAPES, Case, all_cases
from contenders import Contender

TRAINING_ROW = "training step"
TRAINING_SPEED_UP = 8
# Among millions of steps, a few land within rounding of ReLU's kink, and their gradients flip.
TOLERANCES = {"float32": 3e-3, "bfloat16": 3e-2}

Row = dict[str, Any]


@jax.jit
def relative_error(actual: Array, expected: Array) -> Array:
    actual, expected = actual.astype("float32"), expected.astype("float32")
    return jnp.linalg.norm(actual - expected) / jnp.linalg.norm(expected)


def measure(contender: Contender, case: Case, sets: list[timing.Arguments], expected: Any) -> Row:
    """Checks a contender's results, then times it."""
    sets = [contender.prepare(arguments) for arguments in sets]
    results = contender.restore(contender.both(*sets[0]))
    for name, actual, reference in zip(
        ("h", "d_x", "d_u", "d_bias"), results, expected, strict=True
    ):
        if not (error := relative_error(actual, reference)) <= TOLERANCES[case.dtype]:
            raise AssertionError(f"{case.name}: {name} is off by {error:.2g}")
    return {
        "forward_us": contender.clock(contender.forward, sets),
        "both_us": contender.clock(contender.both, sets),
    }


def run_case(case: Case, with_peers: bool) -> Row:
    platform, sets = jax.default_backend(), case.input_sets()
    expected = contenders.ours(case, "xla").both(*sets[0])
    one_pass = timing.device_time(jax.jit(lambda x: x + 1), [inputs[:1] for inputs in sets]) / 2
    row: Row = {"name": case.name, "shape": case.shape, "floor_us": case.passes * one_pass}
    row |= measure(contenders.ours(case), case, sets, expected)
    row["times_floor"] = row["both_us"] / row["floor_us"]
    if (target := case.target(platform)) is not None:
        row |= {"target": f"{target:.2f}× floor", "met": row["times_floor"] <= target}
    elif platform == "gpu":
        step = 1e3 * row["forward_us"] / SHAPES[case.shape_name][1]
        row["target"] = f"{step:.0f} of {SERIAL_NANOSECONDS_A_STEP} ns a step"
        row["met"] = step <= SERIAL_NANOSECONDS_A_STEP

    row["peers"] = {}
    for name, settings in contenders.PEERS.items() if with_peers and case.has_peers else ():
        try:
            times = [measure(contender, case, sets, expected) for contender in settings(case)]
            row["peers"][name] = {key: min(each[key] for each in times) for key in times[0]}
        except contenders.Skipped as reason:
            row["peers"][name] = {"skipped": str(reason)}
    return row


def training_step_time(implementation: pixel_mnist.Implementation) -> float:
    """The wall time of one step in a running loop."""
    trainer = pixel_mnist.Trainer(pixel_mnist.PAPER, implementation)
    rng = np.random.default_rng(0)
    batch = (
        rng.random((pixel_mnist.BATCH, 784, 1), "float32"),
        rng.integers(10, size=pixel_mnist.BATCH),
    )
    for _ in range(3):
        trainer.step(*batch).block_until_ready()
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < 1:
        loss, steps = trainer.step(*batch), steps + 1
    loss.block_until_ready()
    return 1e6 * (time.perf_counter() - start) / steps


def run_training() -> Row:
    kernel, scan = training_step_time("kernel"), training_step_time("xla")
    return {
        "name": TRAINING_ROW,
        "both_us": kernel,
        "target": f"{scan / kernel:.1f} of {TRAINING_SPEED_UP}× lax.scan",
        "met": scan / kernel >= TRAINING_SPEED_UP,
        "peers": {"lax.scan": {"both_us": scan}},
    }


COLUMNS = "{:32} {:>9} {:>9} {:>9} {:>7}  {:27} {}"


def describe(row: Row) -> str:
    def cell(key: str, digits: int = 1) -> str:
        return f"{row[key]:.{digits}f}" if key in row else ""

    verdict = f"{'met' if row['met'] else 'MISSED'}: {row['target']}" if "target" in row else ""
    peers = ", ".join(
        f"{name} skipped ({peer['skipped']})"
        if "skipped" in peer
        else f"{name} {peer['both_us']:.0f}"
        for name, peer in row["peers"].items()
    )
    times = cell("forward_us"), cell("both_us"), cell("floor_us"), cell("times_floor", 2)
    return COLUMNS.format(row["name"], *times, verdict, peers).rstrip()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a regex for the rows' names")
    parser.add_argument("--no-peers", action="store_true", help="time only our kernels")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), help="where to write")
    arguments = parser.parse_args(argv)

    platform = jax.default_backend()
    cases = {case.name: case for case in all_cases(platform)}
    known = [*cases, *([TRAINING_ROW] if platform == "gpu" else [])]
    if not (names := list(filter(arguments.only.search, known))):
        parser.error(f"--only matches none of {known}")
    if not arguments.json.parent.is_dir():
        parser.error(f"--json must be in an existing folder, got {arguments.json}")

    setup = {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "jax_ext": jax_ext.__version__,
    }
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    print(COLUMNS.format("µs", "forward", "both", "floor", "× floor", "target", "peers, both"))
    rows = []
    for name in names:
        rows.append(
            run_case(cases[name], not arguments.no_peers) if name in cases else run_training()
        )
        print(describe(rows[-1]), flush=True)
        arguments.json.write_text(json.dumps(setup | {"rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
