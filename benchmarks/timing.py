"""Times functions by the method of docs/performance.md. All times are in microseconds."""

import importlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

# Inputs rotate until they pass this size, so that no cache holds them.
ROTATION_BYTES = 200e6
MIN_CALLS = 15
WALL_SECONDS = 0.3

Arguments = tuple[Any, ...]


def copies_needed(bytes_per_copy: int) -> int:
    return math.floor(ROTATION_BYTES / bytes_per_copy) + 1


class _Rotation:
    """Calls a function on each set of arguments in turn."""

    # With these, the profiler takes the object as already jitted. Left to jit and warm up a
    # function itself, it would time the very inputs that it had just put in the cache.
    trace = lower = staticmethod(lambda: None)

    def __init__(self, function: Callable[..., Any], argument_sets: Sequence[Arguments]) -> None:
        self._function, self._arguments = function, itertools.cycle(argument_sets)

    def __call__(self) -> Any:
        return self._function(*next(self._arguments))


def kernel_times(
    function: Callable[..., Any], sets: Sequence[Arguments]
) -> list[tuple[str, float]]:
    """The median device time of each GPU kernel that a call launches."""
    profiler = importlib.import_module("jax.experimental.mosaic.gpu.profiler")  # GPU only

    iterations = max(MIN_CALLS, len(sets))
    measure = profiler.Cupti(finalize=False).measure
    _, calls = measure(_Rotation(function, sets), aggregate=False, iterations=iterations)()
    return [
        (launches[0][0], 1e3 * statistics.median(milliseconds for _, milliseconds in launches))
        for launches in zip(*calls, strict=True)
    ]


def wall_time(function: Callable[..., Any], sets: Sequence[Arguments]) -> float:
    """The median time from a call to its results, launch gaps included."""
    rotation = _Rotation(function, sets)
    for _ in range(2):
        jax.block_until_ready(rotation())
    times: list[float] = []
    while len(times) < 3 or sum(times) < WALL_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(rotation())
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def device_time(function: Callable[..., Any], sets: Sequence[Arguments]) -> float:
    """The summed time of all the kernels of a call. On a CPU that is the wall time."""
    if jax.default_backend() == "cpu":
        return wall_time(function, sets)
    return sum(duration for _, duration in kernel_times(function, sets))
