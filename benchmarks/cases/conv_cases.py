"""The convolutions' rows, their targets and their inputs."""

import dataclasses
import functools
from collections.abc import Callable

import jax
from jax import Array

import jax_ext
from harness.case import (
    Case,
    Inputs,
    Keys,
    Row,
    ahead_of_plain_jax,
    near_baseline,
    normal,
    segment_ids,
    within,
)

TAPS = {"speech": 20, "mamba": 4, "broad": 64, "pixels": 20, "odd": 20}
TARGETS = {"speech": 1.5, "mamba": 1.12, "broad": 3}
PACKED_ALLOWANCE = 1.1
KEYWORDS: dict[str, dict[str, object]] = {
    "silu": {"activation": "silu"},
    "carry": {"return_carry": True},
}
# Both sides of the widths at which the filter is cut into more bands, and on to the limit.
WIDTHS = (1, 4, 8, 16, 32, 65, 128, 129, 256, 1024)


class ConvCase(Case):
    """The option is `packed`, `silu`, `carry` or a width, as in `W=8`. `causal_conv` has a bias."""

    @property
    def taps(self) -> int:
        return int(self.option[2:]) if self.option.startswith("W=") else TAPS[self.shape_name]

    @property
    def shape(self) -> tuple[int, ...]:
        rows, steps, channels = self.sizes
        return (rows * steps, channels) if self.option == "packed" else (rows, steps, channels)

    @property
    def passes(self) -> float:
        return 5

    @property
    def baseline(self) -> Case | None:
        return dataclasses.replace(self, option="") if self.option == "packed" else None

    def function(self, implementation: str | None = "kernel") -> Callable[..., Array]:
        op, options = getattr(jax_ext, self.op), KEYWORDS.get(self.option, {})
        return functools.partial(op, implementation=implementation, **options)

    def draw(self, keys: Keys) -> Inputs:
        rows, steps, channels = self.sizes
        x, cotangent = (normal(next(keys), self.shape, self.dtype) for _ in range(2))
        w = normal(next(keys), (self.taps, channels), "float32") / self.taps**0.5
        bias = [normal(next(keys), (channels,), "float32")] if self.op == "causal_conv" else []
        options = {}
        if self.option == "packed":
            options["segment_ids"] = segment_ids(next(keys), self.shape[:1], steps / 4)
        elif self.option == "carry":
            d_carry = normal(next(keys), (rows, self.taps - 1, channels), self.dtype)
            return Inputs((x, w, *bias), (d_carry, cotangent), options)
        return Inputs((x, w, *bias), cotangent, options)

    def verdict(self, row: Row) -> Row:
        if jax.default_backend() == "cpu":
            return ahead_of_plain_jax(row)
        if self.option == "packed":
            return near_baseline(PACKED_ALLOWANCE, "dense", row)
        has_target = self.shape_name in TARGETS and not self.option
        return within(TARGETS[self.shape_name], row) if has_target else {}


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return [ConvCase("row_conv", "pixels")]
    speech, broad = ConvCase("row_conv", "speech"), ConvCase("row_conv", "broad")
    mamba = ConvCase("causal_conv", "mamba", "bfloat16")
    return [
        *(dataclasses.replace(c, option=o) for o in ("", "packed") for c in (speech, mamba, broad)),
        *(dataclasses.replace(mamba, option=option) for option in KEYWORDS),
        ConvCase("row_conv", "odd"),
        *(dataclasses.replace(broad, option=f"W={taps}") for taps in WIDTHS),
    ]
