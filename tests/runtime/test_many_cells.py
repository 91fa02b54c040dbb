"""A notebook may define cells without end, so the oldest kernels are unloaded."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext

XS = np.ones((3, 8), np.float32)


def total(scale):
    return jax_ext.scan(lambda h, x: (h + scale * x, None), jnp.zeros(8), XS)[0]


@pytest.mark.gpu
@pytest.mark.slow
def test_old_programs_still_run_after_hundreds_of_new_cells():
    in_a_graph = {"xla_gpu_graph_min_graph_size": 1}
    old = [
        jax.jit(lambda scale=scale: total(scale) + 1, compiler_options=options)
        for scale, options in [(-1, {}), (-2, in_a_graph)]
    ]
    assert [float(run()[0]) for run in old * 3] == [-2, -5] * 3
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert [float(each[0]) for each in pool.map(total, range(300))] == list(range(0, 900, 3))
    assert [float(run()[0]) for run in old * 3] == [-2, -5] * 3
