"""A 16-bit state is computed and carried in float32, by every implementation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from scans import assert_same, check, normal

pytestmark = pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])


@jax.custom_vjp
def passed(x):
    return x


passed.defvjp(lambda x: (x, None), lambda _, g: (g,))

SUMS = {
    "operators": lambda h, x: h + x,
    "equal dtypes": lambda h, x: lax.add(h, x),
    "a cast to the state's dtype": lambda h, x: (h.astype("float32") + x.astype("float32")).astype(
        x.dtype
    ),
    "custom_jvp": lambda h, x: jax.nn.relu(lax.add(h, x)),
    "custom_vjp": lambda h, x: passed(lax.add(h, x)),
}


@pytest.mark.parametrize("name", SUMS)
def test_small_steps_are_not_lost(name, dtype, implementation, standard_promotion):
    """In 16 bits, either sum would stop at 256 or 2,048."""

    def run(xs):
        def step(h, x):
            return (SUMS[name](h, x),) * 2

        return jax_ext.scan(step, jnp.zeros(2, dtype), xs, implementation=implementation)

    (final, ys), pull_back = jax.vjp(run, jnp.ones((4096, 2), dtype))
    (gradient,) = pull_back((jnp.zeros_like(final), jnp.ones_like(ys)))
    counts = np.arange(1, 4097).astype(dtype)
    assert_same((final[0], ys[:, 0], gradient[::-1, 0]), (counts[-1], counts, counts), 0)


DECAYS = {
    "a number": lambda h, _: 0.9999 * h,
    "a divisor": lambda h, _: h / (1 / 0.9999),
    "beside another that rounds alike": lambda h, _: functools.reduce(jnp.multiply, [h, 1, 0.9999]),
    "in a nested jit": lambda h, _: jax.jit(lambda h: h * 0.9999)(h),
    "a weak array": lambda h, done: jnp.where(done, 0, 0.9999) * h,
}


@pytest.mark.parametrize("name", DECAYS)
def test_a_factor_is_not_rounded_to_the_state(name, dtype, implementation, standard_promotion):
    def run(init, done):
        def step(h, done):
            return DECAYS[name](h, done), None

        return jax_ext.scan(step, init, done, implementation=implementation)[0]

    operands = jnp.ones((1, 2), dtype), jnp.zeros((9000, 2), bool)
    mesh = jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Auto,))
    on_shards = jax.shard_map(run, mesh=mesh, in_specs=jax.P(None, "x"), out_specs=jax.P(None, "x"))
    for final in (run(*operands), jax.jit(on_shards)(*operands)):
        assert final.dtype == dtype
        assert float(final[0, 0]) == pytest.approx(0.9999**9000, 4e-3)


def test_leaves_of_two_widths_keep_their_own_factors(dtype, implementation):
    @jax.jit
    def run(scale):
        def step(state, _):
            return [h * decay for h, decay in zip(state, (0.99999, 0.9999), strict=True)], scale

        init = [jnp.ones(()), jnp.ones((), dtype)]
        return jax_ext.scan(step, init, length=9000, implementation=implementation)[0]

    assert [*map(float, run(1.0))] == pytest.approx([0.99999**9000, 0.9999**9000], 4e-3)


SEES_THE_DTYPE = {
    "a sentinel": (-999.9, lambda h, x, _: jnp.where(h == -999.9, x, 0.5 * h + x)),
    "a sentinel's distance": (-999.9, lambda h, x, _: jnp.where(abs(h + 999.9) < 0.01, x, h + x)),
    "a sentinel set again": (1, lambda h, x, _: jnp.where(h <= -999.9, x, -999.9)),
    "the largest number": (1, lambda h, x, _: jnp.minimum(h / (x - x), jnp.finfo(h.dtype).max)),
    "nan_to_num": (1, lambda h, x, _: jnp.nan_to_num(h / (x - x))),
    "noise": (0, lambda h, _, key: h + abs(jax.random.normal(key, h.shape, h.dtype))),
}


@pytest.mark.parametrize("name", SEES_THE_DTYPE)
def test_the_step_sees_the_dtype_that_lax_scan_shows(name, dtype, implementation):
    start, advance = SEES_THE_DTYPE[name]

    def step(h, own):
        return (advance(h, *own),) * 2

    xs = jnp.array([1, 2, 3], dtype), jax.random.split(jax.random.key(0), 3)
    for init in (jnp.array(start, dtype), *[start] * ("sentinel" in name)):
        actual = jax_ext.scan(step, init, xs, implementation=implementation)
        assert_same(actual, lax.scan(step, init, xs), 2 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("is_an_input", [False, True])
def test_a_traced_sentinel_is_rounded_as_the_state_is(is_an_input, dtype, implementation):
    @jax.jit
    def run(unset, xs):
        def step(h, own):
            x, marks = own
            sentinel = jnp.where(marks, unset, 0.0) if is_an_input else unset
            return (jnp.where(h == sentinel, x, h + x),) * 2

        starts = jnp.full((), -999.9, dtype), unset
        return [jax_ext.scan(step, h, xs, implementation=implementation)[1] for h in starts]

    for ys in run(-999.9, (jnp.array([1, 2, 3], dtype), jnp.ones(3, bool))):
        assert ys.tolist() == [1, 3, 6]


def test_a_float32_initial_carry_is_not_rounded(dtype, implementation):
    options = {"initial_carry": jnp.float32(1.0001), "implementation": implementation}
    _, ys = jax_ext.scan(
        lambda h, x: (h, h - x), jnp.zeros((), dtype), jnp.ones(1, dtype), **options
    )
    assert float(ys[0]) == pytest.approx(1e-4, 1e-2)


@pytest.mark.sanitize
@pytest.mark.parametrize("channels", [7, 64])
def test_results_are_those_of_a_float32_state_rounded_once(channels, dtype, implementation):
    def step(w, h, x):
        h = jnp.tanh(w * h + x) + 0.5 * h
        return h, h

    def oracle(f, init, xs):
        results = lax.scan(f, init.astype("float32"), xs)
        return jax.tree.map(lambda each: each.astype(dtype), results)

    shapes = (channels,), (3, channels), (20, 3, channels)
    operands = (normal(*shape, dtype=dtype) / dtype(4) for shape in shapes)
    tolerance = 4 * float(jnp.finfo(dtype).eps)  # The oracle sums `w`'s gradient in 16 bits.
    check(step, *operands, oracle=oracle, tolerance=tolerance, implementation=implementation)


def test_a_float32_state_keeps_a_rounding_that_the_step_asks_for(dtype):
    def step(h, x):
        return (h + x).astype(dtype).astype(h.dtype), None

    final, _ = jax_ext.scan(step, jnp.zeros(2), jnp.ones((4096, 2)))
    assert final[0] == 2 / float(jnp.finfo(dtype).eps)
