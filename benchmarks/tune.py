"""Times many GPU tilings of each pass, to inform rust/cuda/src/scan/tiling.rs.

It needs a build with the `tuning` feature, which reads a tiling from $JAX_EXT_TILING:
`maturin develop --release --features tuning`.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import multiprocessing
import os
from pathlib import Path
from typing import Any, NamedTuple

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# A captured graph would keep replaying the first tiling.
os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="

import jax

import cases
import op_rows
import timing
from cases import Case, Inputs
from contender import of_jax

cases.SHAPES |= {"few": (4, 2048, 256), "mid": (32, 512, 1024), "compile": (1, 8192, 8)}
SERIAL, PARALLEL, SPLIT = range(3)


class Tiling(NamedTuple):
    engine: int
    width: int
    steps: int
    max_warps: int
    resident_warps: int
    prefetch: int


def candidates(case: Case, backward: bool, engines: list[int]) -> list[Tiling]:
    """The tilings whose operands take a sensible share of a thread's registers."""
    inputs = {"linear_scan": (2, 1), "forget_mult": (2, 2), "qrnn_pool": (3, 3)}.get(
        case.op, (1, 0)
    )
    loads = inputs[backward] + 2 * backward + bool(case.option)

    def sensible(t: Tiling) -> bool:
        words = max(t.width // 2, 1) if case.dtype == "bfloat16" else t.width
        share = loads * words * t.steps * (1 + t.prefetch) * t.resident_warps / 2048
        if not 0.12 <= share <= 0.63 or case.shape[-1] % t.width or t.resident_warps % t.max_warps:
            return False
        if t.engine == SERIAL:
            return t.max_warps <= 8 and t.resident_warps == 16 and not t.prefetch
        composes = backward or case.op != "indrnn_tanh"
        if not composes or t.max_warps < 8 or t.width * t.max_warps > 32:
            return False
        return t.resident_warps == 16 if t.engine == PARALLEL else not t.prefetch

    grid = itertools.product(
        engines, (1, 2, 4), (4, 8, 16, 32), (2, 4, 8, 16), (16, 24, 32), (0, 1)
    )
    return list(filter(sensible, itertools.starmap(Tiling, grid)))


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


def run_with(tiling: Tiling, function: Any, arguments: Any) -> Any:
    """The first result, or `None` if the tiling needs more scratch than the call has."""
    os.environ["JAX_EXT_TILING"] = ",".join(map(str, tiling))
    try:
        return jax.block_until_ready(jax.tree.leaves(function(*arguments))[0])
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "scratch is too small" not in str(error):
            raise
        return None


@functools.cache
def _small_pass(case: Case, backward: bool) -> tuple[Any, list[Any]]:
    return pass_of(case, backward, [case.inputs(0)])


def fill_cache(case: Case, backward: bool, tiling: Tiling) -> None:
    function, sets = _small_pass(case, backward)
    run_with(tiling, function, sets[0])


def sweep(case: Case, backward: bool, engines: list[int]) -> list[tuple[float, Tiling]]:
    function, sets = pass_of(case, backward, case.input_sets())
    expected = jax.block_until_ready(jax.tree.leaves(function(*sets[0]))[0])
    print(f"{case.name} {backward=}: planned {timing.device_time(function, sets):.1f} µs", end="")
    times = []
    for tiling in candidates(case, backward, engines):
        if (result := run_with(tiling, function, sets[0])) is not None:
            assert op_rows.relative_error(result, expected) <= op_rows.tolerance(case), tiling
            times.append((timing.device_time(function, sets), tiling))
    print(
        "".join(f", {time:.1f} {tuple(tiling)}" for time, tiling in sorted(times)[:2]), flush=True
    )
    return sorted(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", help="names as in run.py, such as linear_scan/long")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    arguments = parser.parse_args()

    def engines(case: Case) -> list[int]:
        return {"long": [SPLIT], "words": [SERIAL]}.get(case.shape_name, [SERIAL, PARALLEL, SPLIT])

    passes = list(
        itertools.product((Case(*row.split("/")) for row in arguments.rows), (False, True))
    )
    kernels = dict.fromkeys(
        (dataclasses.replace(case, shape_name="compile"), backward, tiling)
        for case, backward in passes
        for tiling in candidates(case, backward, engines(case))
    )
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(fill_cache, kernels, chunksize=4)
    results = {}
    for case, backward in passes:
        results[f"{case.name} {backward=}"] = sweep(case, backward, engines(case))
        arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
