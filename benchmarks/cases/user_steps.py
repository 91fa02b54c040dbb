"""Cells as users write them for `lax.scan`, with plausible operands. The tests run them too."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Params = dict[str, Array]


@jax.custom_jvp
def spike(v: Array) -> Array:
    return (v >= 0).astype(v.dtype)


@spike.defjvp
def _surrogate(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """SuperSpike's (Zenke and Ganguli, 2018)."""
    (v,), (dv,) = primals, tangents
    return spike(v), dv / jnp.square(1 + 4 * jnp.abs(v))


def lif(p: Params, v: Array, x: Array) -> tuple[Array, Array]:
    v = p["decay"] * v + x
    fired = spike(v - p["threshold"])
    return v - fired * p["threshold"], fired


def adaptive_lif(p: Params, state: tuple[Array, Array], x: Array) -> tuple[Any, Array]:
    v, adaptation = state
    v = p["decay"] * v + x
    threshold = 1 + p["strength"] * adaptation
    fired = spike(v - threshold)
    return (v - fired * threshold, p["recovery"] * adaptation + fired), fired


def biquad(p: Params, state: tuple[Array, Array], x: Array) -> tuple[Any, Array]:
    """In transposed direct form II."""
    first, second = state
    y = p["b0"] * x + first
    return (p["b1"] * x - p["a1"] * y + second, p["b2"] * x - p["a2"] * y), y


def wkv(p: Params, state: tuple[Array, ...], x: tuple[Array, Array]) -> tuple[Any, Array]:
    """RWKV-4's (Peng et al., 2023), with its running maximum."""
    (numerator, denominator, peak), (k, v) = state, x

    def blended(old_peak: Array, key: Array) -> tuple[Array, Array, Array]:
        top = jnp.maximum(old_peak, key)
        old, new = jnp.exp(old_peak - top), jnp.exp(key - top)
        return old * numerator + new * v, old * denominator + new, top

    total, weight, _ = blended(peak, p["bonus"] + k)
    return blended(peak - p["decay"], k), total / weight


def linoss(p: Params, state: Array, x: Array) -> tuple[Array, Array]:
    """An oscillator by the implicit-explicit rule (Rusch and Rus, 2025). Its state is one array."""
    velocity, position = jnp.split(state, 2, -1)
    velocity = velocity + p["dt"] * (x - p["stiffness"] * position)
    position = position + p["dt"] * velocity
    return jnp.concatenate([velocity, position], -1), position


def slstm(p: Params, state: dict[str, Array], x: Array) -> tuple[Any, Array]:
    """With diagonal recurrent weights (Beck et al., 2024). Its gates come in one array."""
    gates = zip(jnp.split(x, 4, -1), "zifo", strict=True)
    z, i, f, o = (gate + p[name] * state["h"] for gate, name in gates)
    kept = jax.nn.log_sigmoid(f) + state["m"]
    m = jnp.maximum(kept, i)
    old, new = jnp.exp(kept - m), jnp.exp(i - m)
    c, n = old * state["c"] + new * jnp.tanh(z), old * state["n"] + new
    h = jax.nn.sigmoid(o) * c / n
    return {"c": c, "h": h, "m": m, "n": n}, h


def kalman(p: Params, state: tuple[Array, Array], x: Array) -> tuple[Any, Any]:
    """It gives the filtered mean and the log-likelihood."""
    mean, variance = p["a"] * state[0], p["a"] ** 2 * state[1] + p["q"]
    error, spread = x - mean, variance + p["r"]
    gain = variance / spread
    mean = mean + gain * error
    return (mean, (1 - gain) * variance), (mean, -0.5 * (error**2 / spread + jnp.log(spread)))


def advantage(_: Params, state: tuple[Array, Array], x: tuple[Array, ...]) -> tuple[Any, Array]:
    """Generalised advantage estimation (Schulman et al., 2016), which runs in reverse."""
    (later, next_value), (reward, value, done) = state, x
    discount = jnp.where(done, 0, 0.99)
    estimate = reward + discount * next_value - value + 0.95 * discount * later
    return (estimate, value), estimate


@dataclasses.dataclass(frozen=True, eq=False)
class UserCell:
    step: Callable[[Params, Any, Any], tuple[Any, Any]]
    ranges: dict[str, tuple[float, float]]
    """Of its parameters, which have a value for each channel."""
    init: Callable[[Array], Any]
    """From zeros of the rows' and channels' shape."""
    inputs: Callable[[Callable[[], Array]], Any] = lambda normal: normal()
    """From a source of standard normal arrays with a value for each step, row and channel."""
    reverse: bool = False

    def params(self, channels: int, dtype: Any = np.float32) -> Params:
        rng = np.random.default_rng(0)
        return {n: jnp.asarray(rng.uniform(*x, channels), dtype) for n, x in self.ranges.items()}


CELLS = {
    "lif": UserCell(lif, {"decay": (0.7, 0.95), "threshold": (0.8, 1.2)}, lambda zeros: zeros),
    "adaptive_lif": UserCell(
        adaptive_lif,
        {"decay": (0.7, 0.95), "recovery": (0.9, 0.99), "strength": (0.1, 0.5)},
        lambda zeros: (zeros, zeros),
    ),
    "biquad": UserCell(
        biquad,
        {"b0": (0.1, 1), "b1": (-1, 1), "b2": (-1, 1), "a1": (-1.4, 1.4), "a2": (0.5, 0.95)},
        lambda zeros: (zeros, zeros),
    ),
    "wkv": UserCell(
        wkv,
        {"decay": (0.01, 1), "bonus": (-1, 1)},
        lambda zeros: (zeros, zeros, zeros - 1e30),
        lambda normal: (normal(), normal()),
    ),
    "linoss": UserCell(
        linoss,
        {"dt": (0.05, 0.5), "stiffness": (0.1, 1)},
        lambda zeros: jnp.concatenate([zeros, zeros], -1),
    ),
    "slstm": UserCell(
        slstm,
        dict.fromkeys("zifo", (-0.5, 0.5)),
        lambda zeros: {"c": zeros, "h": zeros, "m": zeros, "n": zeros + 1},
        lambda normal: jnp.concatenate([normal() for _ in "zifo"], -1),
    ),
    "kalman": UserCell(
        kalman, {"a": (0.8, 1), "q": (0.01, 0.2), "r": (0.5, 2)}, lambda zeros: (zeros, zeros + 1)
    ),
    "advantage": UserCell(
        advantage,
        {},
        lambda zeros: (zeros, zeros),
        lambda normal: (normal(), normal(), normal() > 2),
        reverse=True,
    ),
}
