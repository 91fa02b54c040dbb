"""Lengths, ids, carries, resets and layouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from cases.user_steps import CELLS
from problems import random_ids
from scans import (
    assert_same,
    bound,
    check,
    masked_scan,
    normal,
    operands_of,
    scanned,
    with_gradients,
)

T, BATCH = 37, (2, 3)
LENGTHS = np.array([[37, 0, 16], [1, 17, 99]], np.int32)
USES = ["", "lengths", "ids", "carry", "carry resets lengths", "carry resets lengths ids"]


def options_for(uses, init, time_major, steps=T):
    ids = random_ids(np.random.default_rng(1), BATCH, steps)
    known = {
        "lengths": ("seq_lengths", LENGTHS * (steps // T)),
        "ids": ("segment_ids", np.moveaxis(ids, -1, 0) if time_major else ids),
        "carry": ("initial_carry", jax.tree.map(lambda h: h + h.dtype.type(0.25), init)),
        "resets": ("reset_carry", np.array([[True, True, False], [False, True, False]])),
    }
    return dict(known[each] for each in uses.split())


def laid_out(xs, time_major):
    return xs if time_major else jax.tree.map(lambda x: np.moveaxis(x, 0, len(BATCH)), xs)


@pytest.mark.sanitize
@pytest.mark.pairwise
@pytest.mark.parametrize("steps", [T, 20 * T])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("uses", USES)
@pytest.mark.parametrize("name", ["adaptive_lif", "biquad", "wkv", "linoss"])
def test_options(name, uses, time_major, reverse, steps, implementation, x64):
    params, init, xs = operands_of(name, steps, BATCH, dtype=np.float64)
    operands = params, init, laid_out(xs, time_major), options_for(uses, init, time_major, steps)
    static = {"reverse": reverse, "time_major": time_major, "implementation": implementation}
    check(CELLS[name].step, *operands, oracle=masked_scan, tolerance=1e-10, **static)


def singular(p, h, x):
    """Zeros give an infinite derivative before the kernel, in it and after it."""
    h = (
        0.5 * h
        + jnp.exp(jnp.log(x * p["scale"]) @ p["in"]) / p["tau"]
        + jnp.sqrt(x[..., :1] * p["tau"])
    )
    return h, (jnp.log(h @ p["out"]), h, x.sum(-1))


SINGULAR = {
    "scale": 1 + normal(4) ** 2,
    "in": 0.1 * normal(4, 5),
    "tau": 1 + normal(5) ** 2,
    "out": 0.1 + normal(5, 2) ** 2,
}


@pytest.mark.pairwise
@pytest.mark.parametrize("filler", [0, np.nan, np.inf])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("lengths", [LENGTHS, 0 * LENGTHS], ids=["some", "none"])
def test_padding_reaches_no_result(lengths, time_major, reverse, filler, implementation):
    init, xs = np.zeros((*BATCH, 5), np.float32), 0.5 + normal(T, *BATCH, 4) ** 2
    padded = np.where((np.arange(T)[:, None, None] < lengths)[..., None], xs, np.float32(filler))
    static = {"reverse": reverse, "time_major": time_major, "seq_lengths": lengths}
    ours = scanned(jax_ext.scan, singular, implementation=implementation, **static)
    oracle = scanned(masked_scan, singular, **static)
    assert_same(
        jax.jit(with_gradients(ours))(SINGULAR, init, laid_out(padded, time_major)),
        jax.jit(with_gradients(oracle))(SINGULAR, init, laid_out(xs, time_major)),
    )


@pytest.mark.parametrize("time_major", [False, True])
def test_a_state_may_have_any_axes_after_the_rows(time_major, implementation):
    def step(w, state, x):
        memory, count, level = state
        memory = w * memory + x[..., :, None] * x[..., None, :]
        return (memory, count + 1, 0.5 * level + x[..., 0]), (memory.sum(-1), count, level)

    init = normal(*BATCH, 4, 4), np.ones(BATCH, np.int32), normal(*BATCH)
    xs, options = laid_out(normal(T, *BATCH, 4), time_major), options_for("ids", init, time_major)
    static = {"time_major": time_major, "implementation": implementation}
    check(step, 0.3 * normal(4), init, xs, options, oracle=masked_scan, **static)


@pytest.mark.parametrize("batch", [(), (1,), (5,), (1, 4)])
@pytest.mark.parametrize("channels", [1, 3])
def test_rows_of_any_shape(batch, channels):
    params, init, xs = operands_of("biquad", T, batch, channels)
    options = {"segment_ids": random_ids(np.random.default_rng(2), batch, T)}
    operands = params, init, np.moveaxis(xs, 0, len(batch)), options
    check(CELLS["biquad"].step, *operands, oracle=masked_scan, time_major=False)


def test_chunks_give_the_whole_pass(implementation):
    params, init, xs = operands_of("adaptive_lif", T, BATCH)
    f, options = bound(CELLS["adaptive_lif"].step, params), {"implementation": implementation}
    middle, first = jax_ext.scan(f, init, xs[:20], seq_lengths=LENGTHS, **options)
    final, second = jax_ext.scan(
        f, init, xs[20:], initial_carry=middle, seq_lengths=LENGTHS - 20, **options
    )
    whole = jax_ext.scan(f, init, xs, seq_lengths=LENGTHS, **options)
    assert_same((final, jnp.concatenate([first, second])), whole, 1e-6)


def test_an_initial_carry_needs_no_rows_and_may_broadcast(implementation):
    options = {"initial_carry": 2, "implementation": implementation}
    final, ys = jax_ext.scan(lambda h, x: (h + x, h), jnp.zeros(2), jnp.ones(3), **options)
    assert (final.tolist(), ys[:, 0].tolist()) == ([5, 5], [2, 3, 4])


def test_plain_jax_runs_a_step_that_breaks_the_rule_with_every_option():
    def step(w, h, x):
        h = jnp.tanh(h @ w + x)
        return h, h

    init = normal(*BATCH, 5)
    operands = 0.3 * normal(5, 5), init, normal(*BATCH, T, 5), options_for(USES[-1], init, False)
    check(step, *operands, oracle=masked_scan, time_major=False, implementation="xla")
