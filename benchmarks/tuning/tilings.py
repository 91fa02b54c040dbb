"""The plans that tune.py tries. Each is the numbers of $JAX_EXT_TILING, in two parts."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp

from cases.conv_cases import ConvCase
from cases.potential_cases import PotentialCase
from cases.scan_cases import OPS, SERIAL_OPS
from cases.user_cases import COPIES, UserCase
from harness.case import Case

SOLO, SERIAL, PARALLEL, SPLIT = range(4)
GATED_OPS = ("qrnn_pool", "min_gru", "rg_lru")

Numbers = tuple[int, ...]
Plans = dict[Numbers, list[Numbers]]
"""For each set of numbers that a kernel is compiled for, those that only shape its launch."""


class ScanTiling(NamedTuple):
    """See rust/cuda/src/scan/tiling.rs."""

    engine: int
    width: int
    steps: int
    max_warps: int
    resident_warps: int
    folds: int
    keeps_gates: int
    warms: int


class ConvTiling(NamedTuple):
    """See rust/cuda/src/conv/tiling.rs."""

    bands: int
    width: int
    steps: int
    max_threads: int
    min_blocks: int


def plans(case: Case, backward: bool) -> Plans:
    if isinstance(case, ConvCase):
        return _conv_plans(case, backward)
    if isinstance(case, PotentialCase):
        # Items and blocks on a multiprocessor, then waves and bins. See rust/cuda/src/potential.
        launches = list(itertools.product((1, 2) if backward else (1, 4, 16), (128, 256, 512)))
        return {tiling: [*launches] for tiling in itertools.product((2, 4), (2, 3, 4))}
    return (_user_plans if isinstance(case, UserCase) else _scan_plans)(case, backward)


def _user_plans(case: Case, backward: bool) -> Plans:
    """A backward slice has the length of the cell's interval, whatever is asked for."""
    composes = backward or case.op in (
        "scan_biquad",
        "scan_advantage",
        *(f"scan_{x}" for x in COPIES),
    )
    blocks = (
        [(PARALLEL, 4), (PARALLEL, 8), (PARALLEL, 16)] if composes else [(SERIAL, 4), (SERIAL, 8)]
    )
    if case.sizes[1] <= 32:
        blocks = [(SOLO, 1), (SOLO, 8)]
    grid = itertools.product(blocks, (1, 2), [8] if backward else (8, 16), (16, 24), (0, 1))
    return {
        ScanTiling(engine, width, steps, warps, resident, 1, 0, warms): [()]
        for (engine, warps), width, steps, resident, warms in grid
        if resident % warps == 0 and (resident == 16 or width == 1)
    }


def _scan_plans(case: Case, backward: bool) -> Plans:
    """The tilings whose operands take a sensible share of a thread's registers."""
    loads = OPS[case.op].loaded_blocks[backward] + 2 * backward
    has_gates = case.op in GATED_OPS and not backward

    def sensible(t: ScanTiling) -> bool:
        words = max(t.width * jnp.dtype(case.dtype).itemsize // 4, 1)
        share = loads * words * t.steps * t.resident_warps / 2048
        if not 0.15 <= share <= 0.5 or case.shape[-1] % t.width or t.resident_warps % t.max_warps:
            return False
        if t.keeps_gates and not (has_gates and t.engine == PARALLEL):
            return False
        if t.engine == SOLO:
            return t.max_warps in ((1, 8) if backward else (1,)) and t.folds == 1
        if t.engine == SERIAL:
            return t.max_warps == 4 and t.folds == 1
        composes = backward or case.op not in SERIAL_OPS
        if t.engine == PARALLEL:
            return composes and t.max_warps >= 4 and t.folds == 1 and t.resident_warps == 16
        return composes and t.max_warps >= 8

    engines = {"long": [SERIAL, SPLIT], "words": [SOLO]}.get(case.shape_name, [SERIAL, PARALLEL])
    grid = itertools.product(
        engines, (1, 2, 4), (4, 8, 16, 32), (1, 4, 8, 16), (16, 24), (1, 2, 4), (0, 1), (0, 1)
    )
    return {t: [()] for t in itertools.starmap(ScanTiling, grid) if sensible(t)}


def _conv_plans(case: ConvCase, backward: bool) -> Plans:
    """The tilings that just fit a thread's registers, each with columns, run lengths and waves."""

    def sensible(t: ConvTiling) -> bool:
        taps = -(-case.taps // t.bands)
        words = max(t.width // 2, 1) if case.dtype == "bfloat16" else t.width
        needed = (2 + backward) * taps * t.width + 2 * (1 + backward) * words * t.steps + 30
        share = needed * t.max_threads * t.min_blocks / 65536
        splits_well = taps <= 64 and (t.bands == 1 or taps >= 16)
        return splits_well and 0.65 <= share <= 1 and 4 <= words * t.steps <= 32

    widths = (2, 4, 8) if case.dtype == "bfloat16" else (1, 2, 4)
    grid = itertools.product((1, 2, 4), widths, (4, 8, 16, 32), [128], (2, 3, 4, 6))
    runs = (16, 32, 64, 128, 512) if case.taps <= 8 else (64, 128, 256, 512)
    launches: list[Numbers] = list(itertools.product((32, 128), runs, range(1 + backward)))
    return {t: launches for t in itertools.starmap(ConvTiling, grid) if sensible(t)}
