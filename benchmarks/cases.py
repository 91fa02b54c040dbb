"""The benchmark's rows, their targets and their inputs."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

import timing

SHAPES = {
    "pixels": (32, 784, 128),
    "words": (128, 70, 1536),
    "wide": (8, 4096, 1536),
    "long": (1, 65536, 512),
    "odd": (7, 1001, 1003),
}
OPTIONS = ("lengths", "segments", "reverse", "time_major", "zoneout")

# Multiples of the floor. Where tanh has none, its steps cannot fill the GPU and latency rules.
GPU_TARGETS = {
    "relu": {"pixels": 1.5, "words": 1.15, "wide": 1.15, "long": 1.4, "odd": 2.0},
    "tanh": {"words": 1.2, "wide": 1.25},
}
SERIAL_NANOSECONDS_A_STEP = 45
CPU_TARGETS = {"relu": 2.5, "tanh": 4.0}
BFLOAT16_ALLOWANCE = 0.2
OPTION_ALLOWANCE = 1.1


@dataclasses.dataclass(frozen=True)
class Case:
    activation: Literal["relu", "tanh"]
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
        """Forward reads x and writes h. Backward reads h and its cotangent, and writes x's."""
        mask_passes = 2 / jnp.dtype(self.dtype).itemsize if self.option == "zoneout" else 0
        return 5 + mask_passes

    @property
    def has_peers(self) -> bool:
        return self.dtype == "float32" and not self.option

    def target(self, platform: str) -> float | None:
        """The most that forward plus backward may take, as a multiple of the floor."""
        if platform == "cpu":
            return (
                CPU_TARGETS[self.activation]
                if self.has_peers and self.shape_name == "pixels"
                else None
            )
        target = GPU_TARGETS[self.activation].get(self.shape_name)
        if target is None:
            return None
        target += BFLOAT16_ALLOWANCE if self.dtype == "bfloat16" else 0
        return target * (1 if self.option in ("", "zoneout") else OPTION_ALLOWANCE)

    @property
    def static_options(self) -> dict[str, Any]:
        flags = {self.option: True} if self.option in ("reverse", "time_major") else {}
        return {"activation": self.activation, **flags}

    def input_sets(self) -> list[timing.Arguments]:
        """Enough of `(x, u, bias, cotangent, traced options)` to defeat the caches."""
        copies = timing.copies_needed(math.prod(self.shape) * jnp.dtype(self.dtype).itemsize)
        return [
            (*_arrays(self.shape, self.dtype, seed), _options(self, seed)) for seed in range(copies)
        ]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _arrays(shape: tuple[int, ...], dtype: str, seed: int) -> tuple[Array, ...]:
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), 4)
    x, cotangent = (jax.random.normal(key, shape).astype(dtype) for key in keys[:2])
    return (
        x,
        jax.random.uniform(keys[2], shape[-1:]),
        jax.random.normal(keys[3], shape[-1:]),
        cotangent,
    )


@functools.partial(jax.jit, static_argnums=0)
def _options(case: Case, seed: int) -> dict[str, Array]:
    key, (rows, steps, _) = jax.random.key(seed, impl="rbg"), case.shape
    if case.option == "lengths":
        return {"seq_lengths": jax.random.randint(key, (rows,), steps // 2, steps + 1)}
    if case.option == "segments":
        return {"segment_ids": jax.random.bernoulli(key, 4 / steps, (rows, steps)).cumsum(1)}
    if case.option == "zoneout":
        return {"zoneout_mask": jax.random.bernoulli(key, 0.9, case.shape)}
    return {}


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return [
            Case(activation, name)
            for activation in ("relu", "tanh")
            for name in ("pixels", "words")
        ]
    main = ("pixels", "words", "wide")
    return [
        *(Case("relu", name) for name in SHAPES),
        *(Case("tanh", name) for name in (*main, "long")),
        *(Case("relu", name, "bfloat16") for name in main),
        *(Case("relu", name, option=option) for option in OPTIONS for name in main),
    ]
