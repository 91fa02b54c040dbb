"""A 16-bit state is computed and carried in float32, by every implementation."""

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


def test_a_python_number_is_not_rounded_to_the_state(dtype, implementation):
    final, _ = jax_ext.scan(
        lambda h, _: (0.9999 * h, None),
        jnp.ones(2, dtype),
        length=9000,
        implementation=implementation,
    )
    assert final.dtype == dtype
    assert float(final[0]) == pytest.approx(0.9999**9000, 4e-3)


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
