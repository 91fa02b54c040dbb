"""Times functions by the method of docs/performance.md. All times are in microseconds."""

import collections
import ctypes
import functools
import importlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Inputs rotate until they pass this size, so that no cache holds them.
ROTATION_BYTES = 200e6
# Inputs so small that this many fit in a cache are not bound by memory anyway.
MAX_COPIES = 64
MIN_CALLS = 15
# How long the wall clock watches. A CPU's calls are longer, and noisier.
WALL_SECONDS = {"cpu": 0.3, "gpu": 0.05}
# A GPU's loops can take seconds. A call that is longer than this is timed once.
LONG_CALL_SECONDS = {"cpu": math.inf, "gpu": 0.15}

Arguments = tuple[Any, ...]


def copies_needed(bytes_per_copy: int) -> int:
    return min(math.floor(ROTATION_BYTES / bytes_per_copy) + 1, MAX_COPIES)


def keep_freed_memory() -> None:
    """Stops glibc from returning memory to the kernel, whose page faults would swamp CPU times."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            mallopt(option, value)


class _Rotation:
    """Makes `calls` calls of a function, on each set of arguments in turn."""

    # With these, the profiler takes the object as already jitted. Left to jit and warm up a
    # function itself, it would time the very inputs that it had just put in the cache.
    trace = lower = staticmethod(lambda: None)

    def __init__(self, function: Callable[..., Any], sets: Sequence[Arguments], calls: int) -> None:
        self._function, self._arguments, self._calls = function, itertools.cycle(sets), calls
        self._alive = len(sets) + 1

    def __call__(self) -> list[Any]:
        # Results stay alive for a whole round, so that they rotate through memory too.
        results = (self._function(*next(self._arguments)) for _ in range(self._calls))
        return list(collections.deque(results, self._alive))


def kernel_time(function: Callable[..., Any], sets: Sequence[Arguments]) -> float:
    """The median, over calls, of the summed device time of the GPU kernels that one launches."""
    profiler = importlib.import_module("jax.experimental.mosaic.gpu.profiler")  # GPU only
    calls = max(MIN_CALLS, len(sets))
    measure = profiler.Cupti(finalize=False).measure
    _, launches = measure(_Rotation(function, sets, calls), aggregate=False)()
    by_call = np.reshape([milliseconds for _, milliseconds in launches], (calls, -1))
    return 1e3 * float(np.median(by_call.sum(axis=1)))


def wall_time(function: Callable[..., Any], sets: Sequence[Arguments]) -> float:
    """The median time from a call to its results, launch gaps included."""
    rotation, platform = _Rotation(function, sets, calls=1), jax.default_backend()

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(rotation())
        return time.perf_counter() - start

    _, warm = seconds(), seconds()
    if warm > LONG_CALL_SECONDS[platform]:
        return 1e6 * warm
    times: list[float] = []
    while len(times) < 3 or sum(times) < WALL_SECONDS[platform]:
        times.append(seconds())
    return 1e6 * float(np.median(times))


def device_time(function: Callable[..., Any], sets: Sequence[Arguments]) -> float:
    """The time of a call's kernels. On a CPU that is the wall time."""
    return (wall_time if jax.default_backend() == "cpu" else kernel_time)(function, sets)


@functools.cache
def bandwidth() -> float:
    """In bytes a microsecond, of a copy that no cache holds. XLA cannot skip one that adds 1."""
    array = jnp.zeros(1 << int(2 * ROTATION_BYTES).bit_length() - 2, "float32")
    add_one = jax.jit(lambda x: x + 1)
    add_one(array).block_until_ready()
    # Noise that lowered it would flatter us, so the best of three counts.
    return 2 * array.nbytes / min(device_time(add_one, [(array,)]) for _ in range(3))
