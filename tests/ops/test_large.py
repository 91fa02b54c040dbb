"""Arrays whose offsets need more than 32 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext

# In one worker, since each worker keeps the memory that it has used.
pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("large")]

SHAPES = [(1, 2**20 + 1, 4096), (2**18 + 1, 4, 4096)]


@pytest.fixture(autouse=True)
def _enough_memory():
    if jax.devices()[0].memory_stats()["bytes_limit"] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")


@pytest.mark.parametrize("shape", SHAPES)
def test_more_than_2_to_the_32_elements(shape):
    @jax.jit
    def corners(x):
        y, pull_back = jax.vjp(lambda x: jax_ext.indrnn(x, jnp.full(4096, 0.5)), x)
        (d_x,) = pull_back(x)
        return [array[row, step, -1] for array in (y, d_x) for row, step in ((0, 0), (-1, -1))]

    limit = 2 - 2.0 ** (1 - shape[1])
    np.testing.assert_array_equal(
        np.float32(corners(jnp.ones(shape, "bfloat16"))), [1, limit, limit, 1]
    )


@pytest.mark.parametrize("shape", [(1, 524289, 4096), *SHAPES])
def test_a_convolution_past_32_bit_offsets(shape):
    @jax.jit
    def corners(x):
        y, pull_back = jax.vjp(jax_ext.causal_conv, x, jnp.ones((4, 4096)))
        d_x, d_w = pull_back(x)
        return [array[i, i, -1] for array in (y, d_x) for i in (0, -1)], d_w[:, -1]

    values, d_w = corners(jnp.ones(shape, "bfloat16"))
    np.testing.assert_array_equal(np.float32(values), [1, 4, 4, 1])
    np.testing.assert_array_equal(d_w, shape[0] * (shape[1] - np.arange(3, -1, -1)))


def test_a_potential_past_32_bit_offsets():
    @jax.jit
    def corners(x):
        def f_prime(x, mu):
            return jax_ext.gmm_potential(x, jnp.ones((4096, 1)), mu, jnp.ones(4096))[1]

        y, pull_back = jax.vjp(f_prime, x, jnp.full((4096, 1), -2.0))
        d_x, d_mu = pull_back(x)
        return [array[i, i] for array in (y, d_x) for i in (0, -1)], d_mu

    values, d_mu = corners(jnp.ones((2**20 + 1, 4096), "bfloat16"))
    np.testing.assert_array_equal(np.float32(values), [3, 3, 1, 1])
    np.testing.assert_allclose(d_mu, -(2**20 + 1), rtol=1e-4)
