"""Published cells give the same results after `lax.scan` is changed to `jax_ext.scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from cases.user_steps import CELLS
from scans import check, operands_of

SMOOTH = [name for name in CELLS if "lif" not in name]
# Steps, rows and channels, which between them take every GPU engine and both CPU paths.
SHAPES = {
    "one step": (1, (2,), 3),
    "one interval": (16, (3,), 64),
    "odd": (131, (2, 3), 67),
    "no rows": (50, (), 300),
    "short and wide": (6, (70,), 1024),
    "one channel": (700, (40,), 1),
    "long": (2100, (1,), 8),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", CELLS)
def test_results_and_gradients(name, implementation):
    cell = CELLS[name]
    check(cell.step, *operands_of(name), reverse=cell.reverse, implementation=implementation)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", CELLS)
def test_shapes(name, shape, x64):
    """In double precision, where no spike flips and a long oscillation stays in phase."""
    operands = operands_of(name, *SHAPES[shape], dtype=np.float64)
    check(CELLS[name].step, *operands, reverse=len(shape) % 2 == 0, tolerance=1e-10)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", SMOOTH)
def test_shapes_in_single_precision(name, shape):
    operands = operands_of(name, *SHAPES[shape])
    check(CELLS[name].step, *operands, reverse=len(shape) % 2 == 1, tolerance=1e-4)


@jax.custom_vjp
def fires(v):
    return (v >= 0).astype(v.dtype)


fires.defvjp(lambda v: (fires(v), v), lambda v, g: (g / (1 + jnp.abs(v)) ** 2,))


@pytest.mark.parametrize(
    ("reset", "spikes", "slope"),
    [
        (lambda v, s, threshold: v - s * threshold, [1, 1, 0], -1.8522997),
        (lambda v, s, threshold: v * (1 - s), [1, 0, 0], -1.3211650),
    ],
)
def test_a_neuron_worked_by_hand(reset, spikes, slope, implementation):
    def run(threshold):
        def step(v, x):
            v = 0.5 * v + x
            s = fires(v - threshold)
            return reset(v, s, threshold), s

        xs = jnp.array([1.5, 0.875, 0.25])
        return jax_ext.scan(step, 0.0, xs, implementation=implementation)[1]

    assert run(1.0).tolist() == spikes
    assert jax.grad(lambda threshold: run(threshold).sum())(1.0) == pytest.approx(slope, 1e-6)
