"""The potential's rows, their targets and their inputs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jax_ext
from harness.case import Case, Inputs, Keys, Row, ahead_of_plain_jax, near_baseline, normal

COMPONENTS = 125
SIGMAS = {"potential_broad": 0.3, "potential_narrow": 2 / 124}
# Forward, and forward plus backward, in µs.
TARGETS = {"potential_broad": (400, 1400), "potential_narrow": (150, 700)}
CHANNELS_LAST_ALLOWANCE = 1.2
SCORE_ALLOWANCE = 1.5


class PotentialCase(Case):
    """The options are `channels_last`, `each_sigma`, `unsorted`, and two of score matching.

    With `f_prime` only that result is used, and with `score` it comes from `jax.grad` of f.
    """

    @property
    def channel_axis(self) -> int:
        return -1 if self.option == "channels_last" else 1

    @property
    def shape(self) -> tuple[int, ...]:
        batch, channels, *pixels = self.sizes
        return (batch, channels, *pixels) if self.channel_axis == 1 else (batch, *pixels, channels)

    @property
    def passes(self) -> float:
        return 7

    @property
    def baseline(self) -> Case | None:
        return dataclasses.replace(self, option="f_prime") if self.option == "score" else None

    def function(self, implementation: Any = "kernel") -> Callable[..., Any]:
        op: Any = functools.partial(
            jax_ext.gmm_potential, channel_axis=self.channel_axis, implementation=implementation
        )
        if self.option == "score":
            return jax.grad(lambda *operands: op(*operands)[0].sum())
        return (lambda *operands: op(*operands)[1]) if self.option == "f_prime" else op

    def draw(self, keys: Keys) -> Inputs:
        x, d_f, d_f_prime = (normal(next(keys), self.shape, self.dtype) for _ in range(3))
        size = (self.shape[self.channel_axis], COMPONENTS)
        weight, mu = jax.random.uniform(next(keys), size), jnp.linspace(-1, 1, COMPONENTS)
        if self.option == "unsorted":
            mu = jax.random.permutation(next(keys), mu)
        sigma = jnp.full(size if self.option == "each_sigma" else size[0], SIGMAS[self.op])
        operands = 0.3 * x, weight / weight.sum(1, keepdims=True), mu, sigma
        return Inputs(
            operands, d_f if self.option in ("score", "f_prime") else (d_f, d_f_prime), {}
        )

    def verdict(self, row: Row) -> Row:
        if jax.default_backend() == "cpu":
            return ahead_of_plain_jax(row)
        if self.option == "score":
            return near_baseline(SCORE_ALLOWANCE, "f_prime", row)
        if self.shape_name != "images" or self.option not in ("", "channels_last"):
            return {}
        allowance = CHANNELS_LAST_ALLOWANCE if self.option else 1
        forward, both = (allowance * target for target in TARGETS[self.op])
        met = row["forward_us"] <= forward and row["both_us"] <= both
        return {"target": f"{forward:.0f} and {both:.0f} µs", "met": met}


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return [PotentialCase(op, shape) for shape in ("patches", "images") for op in SIGMAS]
    options = ("", "channels_last", "score", "each_sigma")
    return [
        *(PotentialCase(op, "images", option=option) for option in options for op in SIGMAS),
        PotentialCase("potential_narrow", "images", option="unsorted"),
        *(PotentialCase(op, "patches") for op in SIGMAS),
    ]
