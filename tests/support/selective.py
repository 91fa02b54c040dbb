"""Seeded calls of the selective scan, and an oracle that keeps every state in double precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ext
from problems import TOLERANCES, assert_close, random_ids
from scans import masked_scan

PER_STEP = ("x", "delta", "z", "b", "c")
OPTIONAL = ("d", "z", "delta_bias", "initial_carry")
ROW_OPTIONS = ("reset_carry", "seq_lengths", "segment_ids")
EVERYTHING = OPTIONAL + ROW_OPTIONS


def draw(batch, steps, channels, states, uses=OPTIONAL, *, groups=(), dtype="float32", seed=0):
    """Batch-major arrays with a mean, and with the rates and step sizes of a Mamba layer."""
    rng, state = np.random.default_rng(seed), "float64" if dtype == "float64" else "float32"

    def per_step(*shape, mean=0.3):
        return rng.normal(mean, 1, (*batch, steps, *shape)).astype(jnp.dtype(dtype))

    arrays = {
        "x": per_step(channels),
        "delta": per_step(channels, mean=-2),
        "z": per_step(channels),
        "b": per_step(*groups, states),
        "c": per_step(*groups, states),
        "a": -np.exp(rng.uniform(-3, 2.5, (channels, states))).astype(state),
        "d": rng.normal(1, 1, channels).astype(state),
        "delta_bias": rng.uniform(-4, 0, channels).astype(state),
        "initial_carry": rng.normal(size=(*batch, channels, states)).astype(state),
        "reset_carry": rng.random(batch) < 0.3,
        "seq_lengths": rng.integers(steps // 2, steps + 2, batch, np.int32),
        "segment_ids": random_ids(rng, batch, steps),
    }
    return {name: x for name, x in arrays.items() if name in uses or name not in EVERYTHING}


def oracle(x, delta, a, b, c, d=None, z=None, delta_bias=0, delta_softplus=False, **options):
    """Batch-major. Padding must hold sound values."""
    channels, states = a.shape

    def for_each_channel(shared):
        by_group = shared if shared.ndim > x.ndim else shared[..., None, :]
        repeated = jnp.repeat(by_group, channels // by_group.shape[-2], -2)
        return repeated.reshape(*x.shape[:-1], channels * states)

    def step(h, own):
        x, delta, z, b, c = own
        delta = delta + delta_bias
        delta = (jnp.logaddexp(delta, 0) if delta_softplus else delta)[..., None]
        h = jnp.exp(delta * a) * h + delta * b.reshape(h.shape) * x[..., None]
        y = (c.reshape(h.shape) * h).sum(-1) + (0 if d is None else d * x)
        return h, y if z is None else y * z / (1 + jnp.exp(-z))

    init = jnp.zeros((*x.shape[:-2], channels, states), x.dtype)
    inputs = x, delta, z, for_each_channel(b), for_each_channel(c)
    with jax.numpy_rank_promotion("allow"):
        return masked_scan(step, init, inputs, time_major=False, **options)


def ours(time_major=False, **keywords):
    """Batch-major too, whatever the layout in which it runs."""
    axis = keywords["x"].ndim - 2
    for name in {*PER_STEP, "segment_ids"} & keywords.keys() if time_major else ():
        keywords[name] = jnp.moveaxis(keywords[name], axis, 0)
    carry, y = jax_ext.selective_scan(**keywords, time_major=time_major, return_carry=True)
    return carry, jnp.moveaxis(y, 0, axis) if time_major else y


@functools.partial(jax.jit, static_argnums=(0, 1))
def _both(op, static, arrays, cotangents):
    floats = {name: x for name, x in arrays.items() if name not in ROW_OPTIONS}
    results, pull_back = jax.vjp(lambda moved: op(**arrays | moved, **dict(static)), floats)
    (gradients,) = pull_back(tuple(map(jnp.astype, cotangents, (x.dtype for x in results))))
    return {"carry": results[0], "output": results[1]} | {f"d_{n}": x for n, x in gradients.items()}


def run(arrays, op=ours, **static):
    """The results, and every gradient, for cotangents that any dtype holds exactly."""
    *batch, _, _ = shape = arrays["x"].shape
    rng = np.random.default_rng(1)
    seeds = [rng.integers(-6, 9, each) / 8 for each in ((*batch, *arrays["a"].shape), shape)]
    static = {"delta_softplus": True} | static
    return jax.device_get(_both(op, tuple(static.items()), arrays, seeds))


def expected(arrays, *, time_major=False, implementation=None, **static):
    wide = {n: x if n in ROW_OPTIONS else np.asarray(x, np.float64) for n, x in arrays.items()}
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        return run(wide, oracle, **static)


def assert_same(actual, wanted, dtype="float32"):
    assert actual.keys() == wanted.keys()
    for name in wanted:
        # Only what a step has is rounded to its dtype.
        is_rounded = name.removeprefix("d_") in (*PER_STEP, "output") or dtype == "float64"
        tolerance = TOLERANCES[dtype if is_rounded else "float32"][name.startswith("d_")]
        assert_close(actual[name], wanted[name], tolerance, name)


def check(arrays, implementation="kernel", **static):
    dtype = arrays["x"].dtype.name
    with jax.enable_x64(dtype == "float64"):
        actual = run(arrays, implementation=implementation, **static)
    assert_same(actual, expected(arrays, **static), dtype)
    assert (actual["output"].dtype, actual["carry"].dtype) == (dtype, arrays["a"].dtype)
    return actual
