"""The selective scan's rows, their targets and their inputs."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

import jax_ext
from harness.case import (
    Case,
    Inputs,
    Keys,
    Row,
    ahead_of,
    ahead_of_plain_jax,
    near_baseline,
    normal,
    segment_ids,
)

TARGETS = {
    "8x4096x1536": 1700,
    "8x2048x4096": 2250,
    "64x196x384": 220,
    "1x4096x1536": 440,
    "1x65536x512": 2000,
}
"""In µs, for bfloat16."""
USUAL, SECOND = list(TARGETS)[:2]
STATES = 16
PACKED_ALLOWANCE = 1.1


def as_in_mamba(*operands: Array, **options: object) -> Array:
    """With every optional part, and all operands by position."""
    *required, z, delta_bias = operands
    op: Callable[..., Array] = jax_ext.selective_scan
    return op(*required, z=z, delta_bias=delta_bias, delta_softplus=True, **options)


class SelectiveCase(Case):
    """The option is `packed`, or a number of states or groups, as in `N=64` or `G=4`."""

    def setting(self, letter: str, usual: int) -> int:
        return int(self.option[2:]) if self.option.startswith(f"{letter}=") else usual

    @property
    def passes(self) -> float:
        shared = 2 * self.setting("N", STATES) * self.setting("G", 1) / self.shape[-1]
        return 3 * (3 + shared) + 2

    @property
    def baseline(self) -> Case | None:
        is_packed = self.option == "packed"
        return SelectiveCase(self.op, self.shape_name, self.dtype) if is_packed else None

    def function(self, implementation: str | None = "kernel") -> Callable[..., Array]:
        return functools.partial(as_in_mamba, implementation=implementation)

    def draw(self, keys: Keys) -> Inputs:
        """The parameters are as a layer starts with them."""
        (rows, steps, channels), states = self.shape, self.setting("N", STATES)
        groups = [self.setting("G", 1)] if self.option.startswith("G=") else []
        x, delta, z, cotangent = (normal(next(keys), self.shape, self.dtype) for _ in range(4))
        b, c = normal(next(keys), (2, rows, steps, *groups, states), self.dtype)
        a = jnp.broadcast_to(-jnp.arange(1.0, states + 1), (channels, states))
        bias = jax.random.uniform(next(keys), (channels,), minval=-6.9, maxval=-2.3)
        options = {}
        if self.option == "packed":
            options["segment_ids"] = segment_ids(next(keys), (rows, steps), steps / 4)
        return Inputs((x, delta, a, b, c, jnp.ones(channels), z, bias), cotangent, options)

    def verdict(self, row: Row) -> Row:
        if jax.default_backend() == "cpu":
            return ahead_of_plain_jax(row)
        if self.option == "packed":
            return near_baseline(PACKED_ALLOWANCE, "dense", row)
        if self.option or self.shape_name not in TARGETS:
            return {}
        if self.dtype == "float32":
            return ahead_of(2 if self.shape_name in (USUAL, SECOND) else 1, "mamba_ssm", row)
        limit = TARGETS[self.shape_name]
        return {"target": f"{limit} µs", "met": row["both_us"] <= limit}


def all_cases(platform: str) -> list[Case]:
    case = functools.partial(SelectiveCase, "selective_scan")
    if platform == "cpu":
        return [case("pixels")]
    return [
        *(case(shape, dtype) for dtype in ("bfloat16", "float32") for shape in TARGETS),
        case("odd", "bfloat16"),
        *(case(USUAL, "bfloat16", x) for x in ("packed", "G=4", "N=1", "N=8", "N=17", "N=64")),
        case("2x4096x1536", "bfloat16", "N=256"),
    ]
