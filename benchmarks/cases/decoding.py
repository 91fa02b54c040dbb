"""One step of decoding under default settings, beside the same step written in plain JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_ext
from harness import timing
from harness.case import Measure, Row, normal

TOKENS = 128
ROUNDS = 7
ALLOWANCE = 1.05
"""For the noise of a wall clock."""
SHAPES = {"1x1536": (1, 1536), "64x1536": (64, 1536)}
STATES, TAPS = 16, 4

Step = Callable[..., tuple[Array, Array]]


def _indrnn(h: Array, x: Array, u: Array) -> tuple[Array, Array]:
    h = jax.nn.relu(u[None] * h + x)
    return h, h


def _rg_lru(h: Array, x: Array, gates: Array, a_param: Array) -> tuple[Array, Array]:
    r, i = jnp.split(jax.nn.sigmoid(gates), 2, -1)
    log_a = -8 * r * jax.nn.softplus(a_param)[None]
    h = jnp.exp(log_a) * h + jnp.sqrt(-jnp.expm1(2 * log_a)) * i * x
    return h, h


def _causal_conv(window: Array, x: Array, w: Array) -> tuple[Array, Array]:
    window = jnp.concatenate([window, x[:, None]], 1)
    return window[:, 1:], (window * w[None]).sum(1)


def _selective(h: Array, x: Array, delta: Array, b: Array, c: Array, a: Array) -> Any:
    h = jnp.exp(delta[..., None] * a[None]) * h + (delta * x)[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1)


def _in_mamba_order(x: Array, delta: Array, b: Array, c: Array, a: Array, **options: Any) -> Any:
    return jax_ext.selective_scan(x, delta, a, b, c, **options)


OPS: dict[str, tuple[Callable[..., Any], Step]] = {
    "indrnn": (jax_ext.indrnn, _indrnn),
    "rg_lru": (jax_ext.rg_lru, _rg_lru),
    "causal_conv": (jax_ext.causal_conv, _causal_conv),
    "selective_scan": (_in_mamba_order, _selective),
}


def _operands(op: str, rows: int, channels: int) -> tuple[Array, list[Array], Array]:
    """The carry, the tokens' inputs and the parameter."""
    keys = iter(jax.random.split(jax.random.key(0), 8))

    def draw(*shape: int) -> Array:
        return normal(next(keys), shape, "float32") / 2

    x, each = draw(TOKENS, rows, channels), functools.partial(draw, TOKENS, rows)
    if op == "causal_conv":
        return draw(rows, TAPS - 1, channels), [x], draw(TAPS, channels)
    if op == "selective_scan":
        inputs = [x, abs(each(channels)), each(STATES), each(STATES)]
        return draw(rows, channels, STATES), inputs, -abs(draw(channels, STATES))
    gates = [each(2 * channels)] if op == "rg_lru" else []
    return draw(rows, channels), [x, *gates], jnp.tanh(draw(channels))


def _ours(op: str, carry: Array, *operands: Array) -> tuple[Array, Array]:
    steps = (x[:, None] for x in operands[:-1])
    carry, y = OPS[op][0](*steps, operands[-1], initial_carry=carry, return_carry=True)
    return getattr(carry, "state", carry), y[:, 0]


def _generate(step: Step, carry: Array, inputs: list[Array], parameter: Array) -> Any:
    return jax.lax.scan(lambda carry, own: step(carry, *own, parameter), carry, inputs)


def prepare(op: str, shape: tuple[int, int]) -> Measure:
    """By the wall clock, for each token of a compiled loop, where dispatch cannot hide a copy."""
    operands = _operands(op, *shape)
    steps = functools.partial(_ours, op), OPS[op][1]
    loops = [jax.jit(functools.partial(_generate, step)) for step in steps]
    actual, expected = (loop(*operands)[1] for loop in loops)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)

    def measure() -> Row:
        # In turns, since the host's load drifts.
        times = [[timing.wall_time(loop, [operands]) for loop in loops] for _ in range(ROUNDS)]
        ours, plain = (np.median(times, 0) / TOKENS).tolist()
        row: Row = {"shape": shape, "both_us": ours, "peers": {"plain JAX": {"both_us": plain}}}
        target = f"{ours / plain:.2f} of {ALLOWANCE}× plain JAX"
        return row | {"target": target, "met": ours <= ALLOWANCE * plain}

    return measure
