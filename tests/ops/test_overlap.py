"""Few long rows of a cell that does not compose. A GPU guesses each chunk's first state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import EVERYTHING, problem
from scans import normal

STEPS = 4500
SHORT = 1500
"""A GPU walks a row of so many steps in one piece."""


def leaky(state, x):
    """Forgets where `hold` is 0, and only counts where it is 1."""
    (h, count), (drive, gain, hold) = state, (each.astype("float32") for each in x)
    h = jnp.where(hold > 0, h, jnp.tanh(0.7 * h + gain * drive))
    count = jnp.where(hold > 0, count + 1, 0)
    return (h, count), (h + count.astype(h.dtype)).astype(x[0].dtype)


def holding(*stretches):
    hold = np.zeros((STEPS, 2, 36), np.float32)
    for steps, channels in stretches:
        hold[steps, 1, channels] = 1
    return hold


HOLDS = {
    "always forgets": holding(),
    "never forgets": holding(np.s_[1:, :]),
    "one channel remembers once": holding(np.s_[700:1400, 34]),
    "remembers twice, and to the end": holding(np.s_[300:900, 3], np.s_[3500:, 20]),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", HOLDS)
@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 35), ("bfloat16", 35), ("float16", 36)]
)
def test_a_long_row_has_the_bits_of_short_ones_in_turn(dtype, channels, name, reverse):
    """16-bit data has blocks of fewer warps, and an even number of its channels go in pairs."""
    scan = functools.partial(jax_ext.scan, leaky, reverse=reverse, implementation="kernel")
    xs = tuple(
        jnp.asarray(x[..., :channels], dtype) for x in (*normal(2, STEPS, 2, 36), HOLDS[name])
    )
    init = normal(2, channels), jnp.zeros((2, channels), "int32")
    carry, ys = init, np.empty_like(xs[0])
    for start in sorted(range(0, STEPS, SHORT), reverse=reverse):
        piece = slice(start, start + SHORT)
        carry, ys[piece] = scan(carry, tuple(x[piece] for x in xs))
    jax.tree.map(np.testing.assert_array_equal, scan(init, xs), (carry, ys))


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_fault_spreads_to_the_end_of_its_channel_alone(fault):
    x = np.array(normal(STEPS, 40))
    x[1000, 7] = fault

    def step(h, x):
        return (jnp.sin(h) / 2 + x,) * 2

    carry, ys = jax_ext.scan(step, jnp.zeros(40), x, implementation="kernel")
    expected = (np.arange(STEPS)[:, None] >= 1000) & (np.arange(40) == 7)
    np.testing.assert_array_equal(~np.isfinite(ys), expected)
    np.testing.assert_array_equal(carry, ys[-1])


def test_the_sign_of_a_zero_is_remembered():
    def step(h, x):
        return (jnp.where(x > 0, -h, jnp.sin(h)),) * 2

    x = np.zeros((STEPS, 8), np.float32)
    x[5, 2] = 1
    _, ys = jax_ext.scan(step, jnp.zeros(8), x, implementation="kernel")
    np.testing.assert_array_equal(np.signbit(ys), x.cumsum(0) > 0)


@pytest.mark.sanitize
@pytest.mark.pairwise
@pytest.mark.parametrize("cell", ["tanh", "sru"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("uses", [(), EVERYTHING])
@pytest.mark.parametrize(("steps", "channels"), [(3073, 1), (STEPS, 64), (20_001, 38)])
def test_results_and_gradients(cell, dtype, uses, steps, channels):
    problem(cell, (2,), steps, channels, dtype=dtype, uses=uses).check("kernel")


@pytest.mark.sanitize
def test_a_lead_in_leaves_the_segments_carries_alone():
    """The second segment is long enough to be repaired, and each ends within some lead-in."""
    bounds, u = [0, 200, 2000, 2040, STEPS], np.full(35, 2.5, np.float32)
    x, starts = normal(STEPS, 35) / 100, normal(4, 35)
    op = functools.partial(
        jax_ext.indrnn, u=u, activation="tanh", return_carry=True, implementation="kernel"
    )
    ids = np.repeat(np.arange(4), np.diff(bounds))
    carries, ys = op(x, initial_carry=starts, segment_ids=ids, num_segments=4)
    for entry, steps in enumerate(map(slice, bounds, bounds[1:])):
        alone = op(x[steps], initial_carry=starts[entry])
        jax.tree.map(np.testing.assert_array_equal, (carries[entry], ys[steps]), alone)
