"""Large calls of the potential, which interpolate where a bound on the error allows it."""

import math

import jax
import numpy as np
import pytest

from hard_mixtures import HARD, NARROW, SHAPE, log_uniform
from mixtures import mixture
from problems import assert_close


def large(shape, components, *, copies=48, **options):
    """With enough copies that even a narrow mixture's table repays its nodes. A GPU needs more."""
    if jax.default_backend() != "cpu" and copies > 1:
        copies = max(copies, 2**21 // math.prod(shape) | 1)
    return mixture(shape, components, copies=copies, **options)


def test_a_large_call_interpolates():
    """Direct sums would give an element the same bits in a call of either size."""
    x = np.linspace(-1, 1, 2048)[:, None]
    small, many = (large(x.shape, 125, x=x, copies=n).run("kernel") for n in (1, 48))
    for name in ("f", "f_prime", "d_x"):
        assert np.mean(small[name] != many[name]) > 0.1, name
        assert_close(many[name], small[name], 1e-6, name)


@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", HARD)
def test_hard_mixtures(name, dtype):
    copies = 600 if dtype == "float64" else 48
    large(SHAPE, 125, dtype=dtype, copies=copies, **HARD[name]).check("kernel")


@pytest.mark.sanitize
@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("shape", "channel_axis"), [((2, 701), 0), ((701, 9), 1), ((7, 3, 99), 1)])
def test_layouts(shape, channel_axis, dtype):
    options = {"channel_axis": channel_axis, "dtype": dtype, "copies": 201}
    large(shape, 17, sigma=0.1, **options).check("kernel")


@pytest.mark.parametrize(
    "name", ["broad", "narrow", "zero weights, narrow", "weights from 1e-14", "each sigma"]
)
def test_every_element_is_as_accurate_as_in_a_small_call(name):
    x = np.linspace(-1.6, 1.6, 6000)[:, None]
    case = large(x.shape, 125, x=x, copies=6, **HARD[name])
    results, expected = case.run("kernel"), case.expected()
    np.testing.assert_allclose(results["f"], expected["f"], rtol=2e-6, atol=1e-5)
    atol = 1e-4 / case.operands["sigma"].max()
    np.testing.assert_allclose(results["f_prime"], expected["f_prime"], rtol=1e-5, atol=atol)


@pytest.mark.parametrize("weight", [0, 1e-6, 1])
@pytest.mark.parametrize("sigma", [1e-5, 3e-4, 0.01])
def test_a_narrow_component_between_the_nodes_is_not_missed(weight, sigma):
    x = 0.5123 + sigma * np.linspace(-9, 9, 700)[:, None]
    operands = {
        "weight": [[*np.ones(15), weight]],
        "mu": [*np.linspace(-1, 1, 15), 0.5123],
        "sigma": [[*np.full(15, 0.3), sigma]],
    }
    large(x.shape, 16, x=x, **operands).check("kernel")


@pytest.mark.parametrize("copies", [1, 48])
@pytest.mark.parametrize("twins", [1, 2])
@pytest.mark.parametrize("sigma", [0.02, 0.015, 0.011])
def test_distant_neighbours_make_the_gradient_of_a_score(sigma, twins, copies):
    """Quantised data lies on the means, where a neighbour is below the rounding of the pivot."""
    rng, levels = np.random.default_rng(0), np.linspace(-1, 1, 17)
    x = rng.choice(levels, (700, 1)) + rng.normal(0, sigma / 10, (700, 1))
    case = large(x.shape, 17 * twins, x=x, mu=levels.repeat(twins), sigma=[sigma], copies=copies)
    case.cotangents[0][...] = 0
    x, weight, mu, _ = map(np.float64, case.operands.values())
    density = np.exp(-(((x - mu) / sigma) ** 2) / 2)
    density /= (weight * density).sum(1, keepdims=True)
    # From differences of means, since a slope less f' would cancel in any precision.
    excess = ((weight * density) @ (mu[:, None] - mu)) / sigma**2
    expected = case.copies * (case.cotangents[1] * density * excess).sum(0, keepdims=True)
    scale = np.abs(expected).max()
    assert_close(case.run("kernel")["d_weight"] / scale, expected / scale, 1e-4)


@pytest.mark.parametrize("x", [0, 0.3, 1 / 256, -1, 1.7])
def test_a_constant_input_with_a_constant_cotangent(x):
    case = large((1, 2), 125, x=[[x, x]], copies=200_000, **HARD["weights from 1e-14"])
    case.check("kernel")


def test_special_values_of_x_stay_in_their_element():
    case = large((700, 1), 125, sigma=NARROW)
    expected = case.expected()
    case.operands["x"][:5, 0] = np.nan, -np.nan, np.inf, -np.inf, 1e30
    results = case.run("kernel")
    np.testing.assert_array_equal(results["f"][:5, 0], [np.nan, np.nan, np.inf, np.inf, np.inf])
    assert np.isnan(results["d_weight"]).all()
    for name in ("f", "f_prime", "d_x"):
        assert_close(results[name][5:], expected[name][5:], 1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_cotangent_that_is_not_finite_reaches_the_gradients(value):
    case = large((700, 2), 125, sigma=NARROW)
    case.cotangents[0][3, 0] = value
    finite = np.isfinite(case.run("kernel")["d_weight"]).all(1)
    assert finite.tolist() == [False, True]


@pytest.mark.parametrize("scale", [1e-30, 1e34])
def test_cotangents_may_add_up_past_the_range(scale):
    case = large((8, 1), 19, weight=log_uniform(1e9, 1e10), copies=50_000)
    case.operands["weight"] *= np.float32(1 if scale > 1 else 1e-10)
    case.cotangents[0][...], case.cotangents[1][...] = scale, 0
    result, expected = case.run("kernel")["d_weight"], case.expected()["d_weight"]
    # A GPU sums in float32, with or without tables, and then must not give a finite wrong number.
    has_overflowed = ~np.isfinite(result) & (scale > 1 and jax.default_backend() != "cpu")
    assert_close(np.where(has_overflowed, expected, result) / scale, expected / scale, 1e-4)


@pytest.mark.parametrize(("name", "value"), [("weight", -1), ("mu", np.inf), ("sigma", 0)])
def test_an_invalid_parameter_gives_nan_in_its_channel(name, value):
    case = large((700, 2), 20, mu=np.linspace([-1, -1], [1, 1], 20).T)
    case.operands[name].reshape(2, -1)[0, 0] = value
    results = case.run("kernel")
    for result in ("f", "f_prime", "d_x"):
        assert np.isnan(results[result][:, 0]).all()
        assert np.isfinite(results[result][:, 1]).all()


def test_a_channel_without_weight():
    results = large((700, 1), 20, weight=np.zeros((1, 20))).run("kernel")
    for name, value in results.items():
        np.testing.assert_array_equal(value, np.inf if name == "f" else 0, err_msg=name)


def test_results_repeat_bit_for_bit():
    case = mixture((4, 3, 70_000), 40, channel_axis=1, sigma=0.05)
    first = case.run("kernel")
    for _ in range(5):
        jax.tree.map(np.testing.assert_array_equal, case.run("kernel"), first)
