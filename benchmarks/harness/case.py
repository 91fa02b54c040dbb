"""What a row of the benchmark has to supply."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from harness import timing

SHAPES: dict[str, tuple[int, ...]] = {
    "pixels": (32, 784, 128),
    "words": (128, 70, 1536),
    "wide": (8, 4096, 1536),
    "long": (1, 65536, 512),
    "odd": (7, 1001, 1003),
    "speech": (32, 512, 2048),
    "mamba": (8, 4096, 2048),
    "broad": (32, 512, 1024),
    "images": (16, 48, 96, 96),
    "patches": (1000, 48, 1, 1),
}
CPU_SPEED_UP = 3

Row = dict[str, Any]
Measure = Callable[[], Row]
"""Times what has already been compiled and checked."""
Keys = Iterator[Array]


class Inputs(NamedTuple):
    operands: tuple[Array, ...]
    cotangent: Any
    """With the structure of the op's results."""
    options: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Case(abc.ABC):
    op: str
    shape_name: str
    dtype: str = "float32"
    option: str = ""
    """Several are joined by `+`."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, dataclasses.astuple(self)))

    @property
    def sizes(self) -> tuple[int, ...]:
        """From a name in `SHAPES`, or one such as `8x100x3`."""
        return SHAPES.get(self.shape_name) or tuple(map(int, self.shape_name.split("x")))

    def has(self, option: str) -> bool:
        return option in self.option.split("+")

    @property
    def time_axis(self) -> int:
        return 0 if self.has("time_major") else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The output's, in the case's layout."""
        rows, steps, channels = self.sizes
        return (rows, steps, channels) if self.time_axis else (steps, rows, channels)

    @property
    def implementation(self) -> str | None:
        """The one that is timed."""
        return "kernel"

    @property
    @abc.abstractmethod
    def passes(self) -> float:
        """Over arrays of the output's size: three for each input, and two for each output."""

    @property
    def output_bytes(self) -> int:
        return math.prod(self.shape) * jnp.dtype(self.dtype).itemsize

    @property
    def tolerance(self) -> float:
        return 3e-2 if self.dtype == "bfloat16" else 1e-4

    @property
    def baseline(self) -> "Case | None":
        """Another case that the target refers to. Its time is the row's `baseline_us`."""
        return None

    @abc.abstractmethod
    def function(self, implementation: str | None = "kernel") -> Callable[..., Any]: ...

    @abc.abstractmethod
    def draw(self, keys: Keys) -> Inputs: ...

    @abc.abstractmethod
    def verdict(self, row: Row) -> Row:
        """The row's `target`, in words, and whether it is `met`. Empty if it has none."""

    def inputs(self, seed: int) -> Inputs:
        return self.draw(iter(jax.random.split(jax.random.key(seed, impl="rbg"), 8)))

    def input_sets(self) -> list[Inputs]:
        """Enough sets to defeat the caches. Drawing them must not overlap with what is timed."""
        copies = timing.copies_needed(self.output_bytes)
        return jax.block_until_ready(list(map(self.inputs, range(copies))))


def name_of(sizes: Iterable[int]) -> str:
    """The `shape_name` that has these `sizes`."""
    return "x".join(map(str, sizes))


def within(multiple: float, row: Row) -> Row:
    return {"target": f"{multiple:.2f}× floor", "met": row["times_floor"] <= multiple}


def near_baseline(multiple: float, name: str, row: Row) -> Row:
    cost = row["both_us"] / row["baseline_us"]
    return {"target": f"{cost:.2f} of {multiple}× {name}", "met": cost <= multiple}


def _ahead(multiple: float, name: str, peers: Iterable[Row], row: Row) -> Row:
    times = [peer["both_us"] for peer in peers if "both_us" in peer]
    if not times:
        return {}
    speed_up = min(times) / row["both_us"]
    return {"target": f"{speed_up:.1f} of {multiple}× {name}", "met": speed_up >= multiple}


def ahead_of(multiple: float, peer: str, row: Row) -> Row:
    return _ahead(multiple, peer, [row["peers"].get(peer, {})], row)


def ahead_of_plain_jax(row: Row) -> Row:
    """The target of every built-in op on a CPU, where only JAX's peers run."""
    return _ahead(CPU_SPEED_UP, "plain JAX", row["peers"].values(), row)


def all_of(*verdicts: Row) -> Row:
    given = list(filter(None, verdicts))
    return {"target": ", ".join(x["target"] for x in given), "met": all(x["met"] for x in given)}


def at_least_float32(dtype: Any) -> str:
    return "complex64" if dtype == "complex64" else "float32"


@functools.partial(jax.jit, static_argnums=(1, 2))
def normal(key: Array, shape: tuple[int, ...], dtype: str) -> Array:
    return jax.random.normal(key, shape, at_least_float32(dtype)).astype(dtype)


def segment_ids(key: Array, shape: tuple[int, ...], mean_length: float) -> Array:
    return jax.random.bernoulli(key, 1 / mean_length, shape).cumsum(-1, dtype="int32")
