"""The benchmark's rows, their targets and their inputs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import jax_ext
import timing

SHAPES = {
    "pixels": (32, 784, 128),
    "words": (128, 70, 1536),
    "wide": (8, 4096, 1536),
    "long": (1, 65536, 512),
    "odd": (7, 1001, 1003),
}
OPTIONS = ("lengths", "segments", "reverse", "time_major", "zoneout")


class Op(NamedTuple):
    function: Callable[..., Any]
    passes: int
    """Over arrays of the output's size, forward plus backward."""
    gpu_targets: tuple[float | None, ...]
    """Multiples of the floor, for each of `SHAPES`. With `None`, latency rules instead."""
    cpu_target: float


OPS = {
    "indrnn_relu": Op(jax_ext.indrnn, 5, (1.5, 1.15, 1.15, 1.4, 2), 2.5),
    "indrnn_tanh": Op(
        functools.partial(jax_ext.indrnn, activation="tanh"), 5, (None, 1.2, 1.25, None, None), 4
    ),
    "linear_scan": Op(jax_ext.linear_scan, 8, (1.3, 1.1, 1.1, 1.2, 2), 2.5),
    "forget_mult": Op(jax_ext.forget_mult, 9, (1.3, 1.1, 1.1, 1.2, 2), 2.5),
    "qrnn_pool": Op(jax_ext.qrnn_pool, 13, (1.4, 1.2, 1.2, 1.3, 2), 4),
}
SERIAL_NANOSECONDS_A_STEP = 45
BFLOAT16_ALLOWANCE = 0.2
OPTION_ALLOWANCE = 1.1


class Inputs(NamedTuple):
    operands: tuple[Array, ...]
    cotangent: Array
    options: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Case:
    op: str
    shape_name: str
    dtype: str = "float32"
    option: str = ""

    @property
    def name(self) -> str:
        return "/".join(filter(None, dataclasses.astuple(self)))

    @property
    def shape(self) -> tuple[int, int, int]:
        rows, steps, channels = SHAPES[self.shape_name]
        return (steps, rows, channels) if self.option == "time_major" else (rows, steps, channels)

    @property
    def passes(self) -> float:
        """A mask of bools is read once in each direction."""
        mask_passes = 2 / jnp.dtype(self.dtype).itemsize if self.option == "zoneout" else 0
        return OPS[self.op].passes + mask_passes

    @property
    def is_plain(self) -> bool:
        return self.dtype == "float32" and not self.option

    def target(self, platform: str) -> float | None:
        """The most that forward plus backward may take, as a multiple of the floor."""
        if platform == "cpu":
            return OPS[self.op].cpu_target
        target = dict(zip(SHAPES, OPS[self.op].gpu_targets, strict=False)).get(self.shape_name)
        if target is None:
            return None
        target += BFLOAT16_ALLOWANCE if self.dtype == "bfloat16" else 0
        return target * (1 if self.option in ("", "zoneout") else OPTION_ALLOWANCE)

    def function(self, implementation: str = "kernel") -> Callable[..., Array]:
        flags = {self.option: True} if self.option in ("reverse", "time_major") else {}
        return functools.partial(OPS[self.op].function, implementation=implementation, **flags)

    def input_sets(self) -> list[Inputs]:
        """Enough sets to defeat the caches."""
        size = math.prod(self.shape) * jnp.dtype(self.dtype).itemsize
        return [self.inputs(seed) for seed in range(timing.copies_needed(size))]

    def inputs(self, seed: int) -> Inputs:
        keys = iter(jax.random.split(jax.random.key(seed, impl="rbg"), 5))
        rows, steps, channels = SHAPES[self.shape_name]

        def normal(blocks: int = 1) -> Array:
            return _normal(next(keys), (*self.shape[:-1], blocks * channels), self.dtype)

        operands: tuple[Array, ...]
        if self.op == "qrnn_pool":
            operands = (normal(3),)
        elif self.op.startswith("indrnn"):
            u, bias = (jax.random.uniform(next(keys), (channels,)) for _ in range(2))
            operands = normal(), u, bias - 0.5
        else:
            gate, values = jax.nn.sigmoid(normal()), normal()
            operands = (gate, values) if self.op == "linear_scan" else (values, gate)

        options = {}
        if self.option == "lengths":
            options["seq_lengths"] = jax.random.randint(next(keys), (rows,), steps // 2, steps + 1)
        elif self.option == "segments":
            starts = jax.random.bernoulli(next(keys), 4 / steps, (rows, steps))
            options["segment_ids"] = starts.cumsum(1, dtype="int32")
        elif self.option == "zoneout":
            options["zoneout_mask"] = jax.random.bernoulli(next(keys), 0.9, self.shape)
        return Inputs(operands, normal(), options)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _normal(key: Array, shape: tuple[int, ...], dtype: str) -> Array:
    return jax.random.normal(key, shape).astype(dtype)


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return [Case(op, "pixels") for op in OPS]
    main = ("pixels", "words", "wide", "long")
    parallel = [op for op in OPS if op != "indrnn_tanh"]
    return [
        *(Case(op, name) for op in OPS for name in main),
        *(Case(op, "odd") for op in parallel),
        *(Case(op, name, "bfloat16") for op in parallel for name in main),
        *(Case("indrnn_relu", name, option=option) for option in OPTIONS for name in main),
    ]
