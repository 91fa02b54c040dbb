"""Times many GPU tilings of each pass, to inform rust/cuda/src/scan/tiling.rs.

It needs a build with the `tuning` feature, which reads a tiling from $JAX_EXT_TILING.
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
import contenders
import jax_ext
import timing
from cases import Case
from run import relative_error

cases.SHAPES |= {
    "tiny": (2, 8, 8),
    "mid": (32, 512, 1024),
    "few": (4, 2048, 256),
    "mid2": (64, 256, 256),
}


class Tiling(NamedTuple):
    parallel: int
    width: int
    steps: int
    warps: int
    max_warps: int
    min_blocks: int
    prefetch: int


def candidates(case: Case, backward: bool) -> list[Tiling]:
    found = []
    for parallel, width, steps, warps, registers, prefetch in itertools.product(
        (0, 1), (1, 2, 4), (4, 8, 16, 32), (1, 2, 4, 8, 16, 32), (64, 128), (0, 1)
    ):
        held = (
            width
            * steps
            * (1 + prefetch)
            * (1 + backward)
            // (2 if case.dtype == "bfloat16" else 1)
        )
        held += steps * (1 + prefetch) * bool(case.option)
        if (
            width * steps < 8
            or held > registers * 0.55
            or held < registers / 16
            or warps * registers > 2048
        ):
            continue
        if case.shape[-1] % width or (width == 1 and case.dtype == "bfloat16"):
            continue
        if parallel and (warps < 4 or width * warps > 64 or case.activation == "tanh"):
            continue
        if not parallel and (prefetch or warps > 8):
            continue
        found.append(
            Tiling(
                parallel, width, steps, warps, warps, min(32, 2048 // (warps * registers)), prefetch
            )
        )
    return found


@functools.cache
def pass_of(case: Case, backward: bool) -> tuple[Any, list[timing.Arguments]]:
    sets = (
        case.input_sets()
        if case.shape_name != "tiny"
        else [(*cases._arrays(case.shape, case.dtype, 0), cases._options(case, 0))]
    )
    if not backward:
        return contenders.ours(case).forward, sets
    op = functools.partial(jax_ext.indrnn, **case.static_options)
    residuals = jax.jit(
        lambda x, u, bias, d, options: (jax.vjp(functools.partial(op, **options), x, u, bias)[1], d)
    )
    return jax.jit(lambda pull_back, d: pull_back(d)[1]), jax.block_until_ready(
        [residuals(*s) for s in sets]
    )


def run_with(tiling: Tiling, function: Any, arguments: timing.Arguments) -> Any:
    os.environ["JAX_EXT_TILING"] = ",".join(map(str, tiling))
    return jax.block_until_ready(function(*arguments))


def warm(job: tuple[Case, bool, Tiling]) -> None:
    case, backward, tiling = job
    os.environ.pop("JAX_EXT_TILING", None)
    function, sets = pass_of(case, backward)
    run_with(tiling, function, sets[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    jobs = [
        (c, b)
        for c in (Case(*r.split("/")) for r in arguments.rows)
        for b in (False, True)
        if not (b and c.activation == "tanh")
    ]
    compiles = dict.fromkeys(
        (dataclasses.replace(c, shape_name="tiny"), b, t) for c, b in jobs for t in candidates(c, b)
    )
    print(len(compiles), "compiles", flush=True)
    with multiprocessing.get_context("spawn").Pool(14) as pool:
        pool.map(warm, compiles, chunksize=8)
    out = {}
    for case, backward in jobs:
        os.environ.pop("JAX_EXT_TILING", None)
        function, sets = pass_of(case, backward)
        expected = jax.block_until_ready(function(*sets[0]))
        floor = (
            timing.device_time(jax.jit(lambda x: x + 1), [s[:1] for s in case.input_sets()])
            / 2
            * (2 + backward)
        )
        times = []
        for tiling in candidates(case, backward):
            if case.shape_name == "long" and case.activation == "relu" and tiling.warps < 16:
                continue
            error = relative_error(run_with(tiling, function, sets[0]), expected)
            if not error < 5e-3:
                print("WRONG", case.name, backward, tiling, error)
            kernels = timing.kernel_times(function, sets)
            times.append((max(t for _, t in kernels), tuple(tiling)))
        times.sort()
        out[f"{case.name} {backward}"] = floor, times
        print(
            case.name,
            backward,
            f"floor {floor:.1f}",
            [(n[:12], round(t, 1)) for n, t in kernels if t < 6],
            f"{times[0][0]:.1f}",
            times[0][1],
            flush=True,
        )
        arguments.json.write_text(json.dumps(out))
        pass_of.cache_clear()


if __name__ == "__main__":
    main()
