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
OTHER_COMPONENTS = {"few_components": 16, "many_components": 1000}
OPS = ("potential_broad", "potential_narrow")
BROAD_SIGMA = 0.3
TARGET_US = 500
CHANNELS_LAST_ALLOWANCE = 1.2
SCORE_ALLOWANCE = 1.5


class PotentialCase(Case):
    """The options are `channels_last`, `each_sigma`, `unsorted`, `OTHER_COMPONENTS`, and these:

    With `f_prime` only that result is used, and with `score` it comes from `jax.grad` of f.
    """

    @property
    def channel_axis(self) -> int:
        return -1 if self.option == "channels_last" else 1

    @property
    def components(self) -> int:
        return OTHER_COMPONENTS.get(self.option, COMPONENTS)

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
        size = (self.shape[self.channel_axis], self.components)
        weight, mu = jax.random.uniform(next(keys), size), jnp.linspace(-1, 1, self.components)
        if self.option == "unsorted":
            mu = jax.random.permutation(next(keys), mu)
        width = BROAD_SIGMA if self.op == "potential_broad" else 2 / (self.components - 1)
        sigma = jnp.full(size if self.option == "each_sigma" else size[0], width)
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
        limit = TARGET_US * (CHANNELS_LAST_ALLOWANCE if self.option else 1)
        return {"target": f"{limit:.0f} µs", "met": row["both_us"] <= limit}


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return [PotentialCase(op, shape) for shape in ("patches", "images") for op in OPS]
    options = ("", "channels_last", "score", "each_sigma", *OTHER_COMPONENTS)
    return [
        *(PotentialCase(op, "images", option=option) for option in options for op in OPS),
        PotentialCase("potential_narrow", "images", option="unsorted"),
        *(PotentialCase(op, "patches") for op in OPS),
    ]
