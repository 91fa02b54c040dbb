"""The plans that tune.py tries. Each is the numbers of $JAX_EXT_TILING, in two parts."""

import itertools
from typing import NamedTuple

from cases.conv_cases import ConvCase
from cases.potential_cases import PotentialCase
from cases.scan_cases import SERIAL_OPS
from harness.case import Case

SOLO, SERIAL, PARALLEL, SPLIT = range(4)
OVERLAPPED = (1024, 2048, 4096)
"""That engine goes by the length of its chunks."""
WALKING_OPS = (*SERIAL_OPS, "scan_lif", "scan_adaptive_lif", "scan_wkv")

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
    return _scan_plans(case, backward)


def _scan_plans(case: Case, backward: bool) -> Plans:
    """A backward slice that recomputes states is one interval, whatever is asked for."""
    blocks = [(PARALLEL, 4, 1), (PARALLEL, 8, 1), (PARALLEL, 16, 1)]
    if case.sizes[1] <= 128:
        blocks = [(SOLO, 1, 1), (SOLO, 8, 1)]
    elif not backward and case.op in WALKING_OPS:
        chunks = OVERLAPPED if case.sizes[1] > 10_000 else ()
        blocks = [(SERIAL, 4, 1), (SERIAL, 8, 1), *((steps, 4, 1) for steps in chunks)]
    elif case.sizes[1] > 10_000:
        blocks = [(SPLIT, 8, 1), (SPLIT, 16, 1), (SPLIT, 16, 2)]
    widths = (2, 4) if case.dtype == "bfloat16" else (1, 2)
    grid = itertools.product(blocks, widths, (8, 16, 32), (16, 24), (0, 1))
    return {
        ScanTiling(engine, width, steps, warps, resident, folds, warms): [()]
        for (engine, warps, folds), width, steps, resident, warms in grid
        if case.shape[-1] % width == 0 == resident % warps and (resident == 16 or width == 1)
    }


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
