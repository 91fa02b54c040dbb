"""Arrays whose offsets need more than 32 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("shape", [(1, 2**20 + 1, 4096), (2**18 + 1, 4, 4096)])
def test_more_than_2_to_the_32_elements(shape):
    if jax.devices()[0].memory_stats()["bytes_limit"] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")

    @jax.jit
    def corners(x):
        y, pull_back = jax.vjp(lambda x: jax_ext.indrnn(x, jnp.full(4096, 0.5)), x)
        (d_x,) = pull_back(x)
        return [array[row, step, -1] for array in (y, d_x) for row, step in ((0, 0), (-1, -1))]

    limit = 2 - 2.0 ** (1 - shape[1])
    np.testing.assert_array_equal(
        np.float32(corners(jnp.ones(shape, "bfloat16"))), [1, limit, limit, 1]
    )
