"""The recurrences' rows, their targets and their inputs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

import jax_ext
from harness.case import (
    Case,
    Inputs,
    Keys,
    Row,
    ahead_of_plain_jax,
    all_of,
    normal,
    segment_ids,
    within,
)

MAIN_SHAPES = ("pixels", "words", "wide", "long")
OPTIONS = ("lengths", "segments", "reverse", "time_major", "zoneout")
FLAGS = {"reverse": "reverse", "time_major": "time_major", "carry": "return_carry"}


class Op(NamedTuple):
    function: Callable[..., Any]
    passes: int
    cpu_target: float
    """A multiple of the floor."""
    step_target: int | None = None
    """If it must walk, the nanoseconds that a forward step may take where columns are few."""


def _rg_lru(*operands: Array, **options: Any) -> Any:
    """With only the state for a carry, as the other ops have."""
    results = jax_ext.rg_lru(*operands, **options)
    return (results[0].state, results[1]) if isinstance(results, tuple) else results


OPS = {
    "indrnn_relu": Op(jax_ext.indrnn, 5, 2.5),
    "indrnn_tanh": Op(functools.partial(jax_ext.indrnn, activation="tanh"), 5, 4, 45),
    "linear_scan": Op(jax_ext.linear_scan, 8, 2.5),
    "forget_mult": Op(jax_ext.forget_mult, 8, 2.5),
    "qrnn_pool": Op(jax_ext.qrnn_pool, 11, 4),
    "min_gru": Op(jax_ext.min_gru, 8, 4),
    "rg_lru": Op(_rg_lru, 11, 4),
    "sru": Op(jax_ext.sru, 14, 4, 50),
    "complex_scan": Op(jax_ext.linear_scan, 5, 2.5),
}
SERIAL_OPS = [name for name, op in OPS.items() if op.step_target]
GPU_TARGETS = {
    "words": (1.15, 1.3),
    "wide": (1.15, 1.3),
    "long": (1.25, 1.6),
    "pixels": (1.5, 1.9),
    "odd": (1.5, 1.9),
}
"""Multiples of the floor, in float32 and in bfloat16."""
OPTION_ALLOWANCE = 1.1


class ScanCase(Case):
    @property
    def passes(self) -> float:
        """A mask of bools is read once in each direction."""
        mask_passes = 2 / jnp.dtype(self.dtype).itemsize if self.option == "zoneout" else 0
        return OPS[self.op].passes + mask_passes

    @property
    def tolerance(self) -> float:
        # Among millions of steps, a few land within rounding of ReLU's kink. Their gradients flip.
        return max(super().tolerance, 3e-3 if self.op == "indrnn_relu" else 0)

    def function(self, implementation: str | None = "kernel") -> Callable[..., Array]:
        flags = {keyword: True for option, keyword in FLAGS.items() if self.has(option)}
        return functools.partial(OPS[self.op].function, implementation=implementation, **flags)

    def draw(self, keys: Keys) -> Inputs:
        rows, steps, channels = self.sizes

        def data(blocks: int = 1) -> Array:
            return normal(next(keys), (*self.shape[:-1], blocks * channels), self.dtype)

        operands: tuple[Array, ...]
        if self.op == "qrnn_pool":
            operands = (data(3),)
        elif self.op == "min_gru":
            operands = (data(2),)
        elif self.op == "rg_lru":
            operands = data(), data(2), -3 - 5 * jax.random.uniform(next(keys), (channels,))
        elif self.op == "sru":
            operands = data(3), data(), *(normal(next(keys), (2, 2, channels), "float32") / 2)
        elif self.op == "complex_scan":
            decay, turn = jax.random.uniform(next(keys), (2, channels))
            operands = jnp.exp(lax.complex(-0.001 - 0.1 * decay, 2 * jnp.pi * turn)), data()
        elif self.op.startswith("indrnn"):
            u, bias = (jax.random.uniform(next(keys), (channels,)) for _ in range(2))
            x = data()
            operands = (x, u, bias - 0.5)
            if self.has("never_forgets"):
                # The first step picks one of two stable states, and weak inputs leave it there.
                # Started between them, a channel's gradient would be all rounding.
                operands = ((x / 100).at[:, 0].set(jnp.sign(x[:, 0])), u + 2, bias / 100)
        else:
            gate, values = jax.nn.sigmoid(data()), data()
            operands = (gate, values) if self.op == "linear_scan" else (values, gate)

        options = {}
        if self.has("lengths"):
            options["seq_lengths"] = jax.random.randint(next(keys), (rows,), steps // 2, steps + 1)
        elif self.has("segments"):
            ids = segment_ids(next(keys), (rows, steps), steps / 4)
            options["segment_ids"] = ids if self.time_axis else ids.T
        elif self.option == "zoneout":
            options["zoneout_mask"] = jax.random.bernoulli(next(keys), 0.9, self.shape)
        elif self.option == "carry":
            carry, d_carry = normal(next(keys), (2, rows, channels), self.dtype)
            return Inputs(operands, (d_carry, data()), {"initial_carry": carry})
        return Inputs(operands, data(), options)

    def verdict(self, row: Row) -> Row:
        if jax.default_backend() == "cpu":
            return all_of(within(OPS[self.op].cpu_target, row), ahead_of_plain_jax(row))
        if self.op in SERIAL_OPS and self.shape_name == "long" and not self.option:
            return within(2, row)
        if (limit := OPS[self.op].step_target) and self.shape_name not in ("words", "wide"):
            step = 1e3 * row["forward_us"] / self.sizes[1]
            return {"target": f"{step:.1f} of {limit} ns a step", "met": step <= limit}
        target = GPU_TARGETS[self.shape_name][self.dtype == "bfloat16"]
        return within(target * (1 if self.option in ("", "zoneout") else OPTION_ALLOWANCE), row)


def all_cases(platform: str) -> list[Case]:
    real = [op for op in OPS if op != "complex_scan"]
    if platform == "cpu":
        return [ScanCase(op, "pixels", "float32" if op in real else "complex64") for op in OPS]
    parallel = [op for op in real if op not in SERIAL_OPS]
    return [
        *(ScanCase(op, name) for op in real for name in MAIN_SHAPES),
        *(ScanCase("complex_scan", name, "complex64") for name in ("wide", "long")),
        ScanCase("indrnn_tanh", "long", option="never_forgets"),
        *(ScanCase(op, "odd") for op in parallel),
        *(ScanCase(op, name, "bfloat16") for op in real for name in MAIN_SHAPES),
        *(ScanCase("indrnn_relu", name, option=each) for each in OPTIONS for name in MAIN_SHAPES),
    ]
