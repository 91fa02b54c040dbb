"""Times many GPU tilings of each pass, to inform the plans in rust/cuda.

It needs a build with the `tuning` feature, which reads a tiling from $JAX_EXT_TILING:
`maturin develop --release --features tuning`.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
from pathlib import Path
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# A captured graph would keep replaying the first tiling.
os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="

import jax

import run
from harness import op_rows, timing
from harness.case import Case, Inputs
from harness.contender import of_jax
from tuning import tilings
from tuning.tilings import Numbers


def pass_of(case: Case, backward: bool, inputs: list[Inputs]) -> tuple[Any, list[Any]]:
    """A function that runs one pass, and its sets of arguments."""
    os.environ.pop("JAX_EXT_TILING", None)
    if not backward:
        return of_jax(case.function()).forward, inputs

    @jax.jit
    def residuals(operands: Any, cotangent: Any, options: Any) -> Any:
        return jax.vjp(functools.partial(case.function(), **options), *operands)[1], cotangent

    sets = jax.block_until_ready([residuals(*each) for each in inputs])
    return jax.jit(lambda pull_back, cotangent: pull_back(cotangent)), sets


def run_with(tiling: Numbers, function: Any, arguments: Any) -> Any:
    """The first result, or `None` if the tiling needs more scratch than the call has."""
    os.environ["JAX_EXT_TILING"] = ",".join(map(str, tiling))
    try:
        return jax.block_until_ready(jax.tree.leaves(function(*arguments))[0])
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "scratch is too small" not in str(error):
            raise
        return None


@functools.lru_cache(1)
def _one_pass(case: Case, backward: bool) -> tuple[Any, list[Any]]:
    return pass_of(case, backward, [case.inputs(0)])


def fill_cache(case: Case, backward: bool, tiling: Numbers) -> None:
    function, sets = _one_pass(case, backward)
    run_with(tiling, function, sets[0])


def sweep(case: Case, backward: bool) -> list[tuple[float, Numbers]]:
    function, sets = pass_of(case, backward, case.input_sets())
    expected = jax.block_until_ready(jax.tree.leaves(function(*sets[0]))[0])
    print(f"{case.name} {backward=}: planned {timing.device_time(function, sets):.1f} µs", end="")
    times = []
    for compiled, launches in tilings.plans(case, backward).items():
        for tiling in ((*compiled, *launch) for launch in launches):
            if (result := run_with(tiling, function, sets[0])) is not None:
                assert op_rows.relative_error(result, expected) <= case.tolerance, tiling
                times.append((timing.device_time(function, sets), tiling))
    print("".join(f", {time:.1f} {tiling}" for time, tiling in sorted(times)[:2]), flush=True)
    return sorted(times)


def main() -> None:
    # The selective scan has one tiling.
    known = {case.name: case for case in run.all_cases() if case.op != "selective_scan"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", help="as in run.py, such as linear_scan/long/float32")
    parser.add_argument("--json", type=Path, default=Path("tuning.json"))
    arguments = parser.parse_args()

    # The dtype may be left out.
    names = [row if row in known else f"{row}/float32" for row in arguments.rows]
    if unknown := set(names) - set(known):
        parser.error(f"rows must be among {list(known)}, got {sorted(unknown)}")
    passes = list(itertools.product((known[name] for name in names), (False, True)))
    kernels = [
        (case, backward, (*compiled, *launches[0]))
        for case, backward in passes
        for compiled, launches in tilings.plans(case, backward).items()
    ]
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(fill_cache, kernels)
    results = {}
    for case, backward in passes:
        results[f"{case.name} {backward=}"] = sweep(case, backward)
        arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
