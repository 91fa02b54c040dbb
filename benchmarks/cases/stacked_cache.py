"""Decoding with the layers' carries in one array, beside the same calls on separate arrays."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cases.scan_cases import ScanCase
from harness import timing
from harness.case import Measure, Row, near_baseline

LAYERS = 12
TOKENS = 256
ROUNDS = 7
ALLOWANCE = 1.05
CASES = [
    ScanCase(op, shape, option="carry")
    for op in ("indrnn_relu", "rg_lru")
    for shape in ("8x1x128", "256x1x2560")
]


def _decode(case: ScanCase, cache: Any, x: Array, rest: list[tuple[Array, ...]]) -> Any:
    """One token through every layer. `cache` is an array or a list."""
    for layer, operands in enumerate(rest):
        state, x = case.function()(x, *operands, initial_carry=cache[layer])
        if isinstance(cache, list):
            cache = [*cache[:layer], state, *cache[layer + 1 :]]
        else:
            cache = cache.at[layer].set(state)
    return cache, x


def _generate(case: ScanCase, cache: Any, *operands: Any) -> Any:
    return jax.lax.scan(lambda cache, _: _decode(case, cache, *operands), cache, length=TOKENS)


def prepare(case: ScanCase) -> Measure:
    """By the wall clock, for each token of a compiled loop, where dispatch cannot hide a copy."""
    layers = list(map(case.inputs, range(LAYERS)))
    operands = layers[0].operands[0], [layer.operands[1:] for layer in layers]
    separate = [layer.options["initial_carry"] for layer in layers]
    generate = jax.jit(functools.partial(_generate, case))
    forms = [(cache, *operands) for cache in (jnp.stack(separate), separate)]
    np.testing.assert_allclose(generate(*forms[0])[0], generate(*forms[1])[0], rtol=1e-6)

    def measure() -> Row:
        # In turns, since the host's load drifts.
        times = [[timing.wall_time(generate, [form]) for form in forms] for _ in range(ROUNDS)]
        stacked, baseline = (np.median(times, 0) / TOKENS).tolist()
        row: Row = {"both_us": stacked, "baseline_us": baseline, "peers": {}}
        return row | near_baseline(ALLOWANCE, "separate arrays", row)

    return measure
