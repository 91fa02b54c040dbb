"""What an op's first call costs on a GPU beyond a later one: compiling or loading its kernels."""

import concurrent.futures
import multiprocessing
import os
import tempfile
import time
from typing import Any

import jax

from cases.user_cases import UserCase
from harness.case import Case, Measure
from harness.contender import of_jax

BUILT_IN_SECONDS, USER_SECONDS = (1, 0.05), (2, 0.2)
"""With an empty cache and a warm one."""
SAMPLED_SHAPES = ("wide", "speech", "broad", "images")


def _first_call(case: Case, cache: str) -> float:
    """For a built-in op, XLA compiles its own part beforehand. A user's cell is not yet traced."""
    # From 12.9, NVRTC would also find its earlier work in the driver's cache.
    os.environ |= {"JAX_EXT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    inputs = jax.block_until_ready(case.inputs(0))
    both: Any = jax.jit(of_jax(case.function()).both)
    if not isinstance(case, UserCase):
        both = both.lower(*inputs).compile()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(both(*inputs))
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


def _in_a_new_process(case: Case, cache: str) -> float:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_first_call, case, cache).result()


def is_sampled(case: Case) -> bool:
    return case.shape_name in SAMPLED_SHAPES and case.dtype != "bfloat16" and not case.option


def prepare(case: Case) -> Measure:
    """Other rows compile meanwhile if there are several jobs, which can only add to these times."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (_in_a_new_process(case, cache) for _ in range(2))
    cold_limit, warm_limit = USER_SECONDS if isinstance(case, UserCase) else BUILT_IN_SECONDS
    return lambda: {
        "cold_s": cold,
        "warm_s": warm,
        "peers": {},
        "target": f"{cold:.2f} of {cold_limit} s, {warm:.3f} of {warm_limit} s",
        "met": cold <= cold_limit and warm < warm_limit,
    }
