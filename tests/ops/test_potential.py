"""The potential's values and gradients, on easy and hard mixtures."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from hard_mixtures import HARD, NARROW, SHAPE, log_uniform
from mixtures import NAMES, Mixture, exactly, mixture
from problems import REAL_DTYPES, assert_close, slopes_of


@pytest.mark.parametrize("per_component", [False, True])
def test_the_oracle_agrees_with_finite_differences(per_component):
    given = {"sigma": log_uniform(0.2, 1), "mu": log_uniform(0.1, 1)} if per_component else {}
    case = mixture((2, 3, 2), 4, channel_axis=1, dtype="float64", **given)
    gradients = case.expected()

    def loss():
        results = case.expected()
        return np.vdot(case.cotangents, [results["f"], results["f_prime"]])

    for name, operand in case.operands.items():
        assert_close(gradients[f"d_{name}"], slopes_of(loss, operand), 1e-7, name)
    f_prime = slopes_of(lambda: case.expected()["f"].sum(), case.operands["x"])
    assert_close(gradients["f_prime"], f_prime, 1e-7)


@pytest.mark.optimized
@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", HARD)
def test_hard_mixtures(implementation, name, dtype):
    mixture(SHAPE, 125, dtype=dtype, **HARD[name]).check(implementation)


@pytest.mark.parametrize(
    "name", ["narrow", "zero weights, narrow", "weights from 1e-14", "each sigma"]
)
def test_no_element_loses_a_component_that_matters(name):
    """One by one, where an L2 error could hide a few behind the large values in the tails."""
    x = np.linspace(-1.6, 1.6, 6000)[:, None] * np.ones(2)
    case = mixture(x.shape, 125, x=x, **HARD[name])
    results, expected = case.run("kernel"), case.expected()
    np.testing.assert_allclose(results["f"], expected["f"], rtol=2e-6, atol=1e-5)
    np.testing.assert_allclose(
        results["f_prime"], expected["f_prime"], rtol=1e-5, atol=1e-4 / NARROW
    )


@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((5,), 0), ((3, 11, 17, 19), 1), ((1300, 11), -1), ((9, 601), 0), ((70, 5, 3), -2)],
)
def test_layouts_and_dtypes(implementation, shape, channel_axis, dtype):
    mixture(shape, 9, channel_axis=channel_axis, dtype=dtype, sigma=0.15).check(implementation)


@pytest.mark.sanitize
@pytest.mark.parametrize("per_component", [False, True])
@pytest.mark.parametrize(
    ("components", "channel_axis"), [(1, 0), (2, 1), (33, 0), (500, 1), (4096, 0)]
)
def test_any_number_of_components(components, channel_axis, per_component):
    sigma = log_uniform(2 / components, 4 / components) if per_component else 3 / components
    shape = (130, 5) if channel_axis else (2, 530)
    mixture(shape, components, channel_axis=channel_axis, sigma=sigma).check("kernel")


@pytest.mark.parametrize("per_component", [False, True])
@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [
        pytest.param((3, 7, 26_001), 1, marks=pytest.mark.sanitize),
        ((42_001, 13), 1),
        ((2, 70_000), 1),
    ],
)
def test_shapes_that_fill_a_gpu(shape, channel_axis, per_component):
    sigma = log_uniform(0.1, 0.2) if per_component else 0.1
    mixture(shape, 6, channel_axis=channel_axis, sigma=sigma).check("kernel")


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (2, 0, 3)])
def test_empty_axes(implementation, shape):
    mixture(shape, 5).check(implementation)


def one_element(x, weight, mu, sigma):
    operands = dict(zip(NAMES, map(np.float32, ([x], [weight], mu, [sigma])), strict=True))
    return Mixture(operands, (np.ones(1, np.float32),) * 2)


@pytest.mark.parametrize(
    ("case", "f", "f_prime"),
    [
        (one_element(1, [0, 1], [5, 0], 1), 1.418939, 1),
        (one_element(100, [0, 1], [5, 0], 1), 5000.918939, 100),
        (one_element(0.3, np.arange(125) == 62, np.linspace(-1, 1, 125), NARROW), 169.7718, 1153.2),
    ],
)
def test_weightless_components(implementation, case, f, f_prime):
    results = case.check(implementation)
    np.testing.assert_allclose([results["f"], results["f_prime"]], [[f], [f_prime]], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_saturated_gradient_does_not_poison_a_softmax(implementation, dtype):
    def loss(logits):
        weight = jax.nn.softmax(logits)
        op = functools.partial(jax_ext.gmm_potential, implementation=implementation)
        f, f_prime = jax.vmap(lambda x: op(x, weight, [5, 0], [1]))(jnp.full((9, 1), 100.0))
        return (f + f_prime).sum()

    assert np.isfinite(np.float32(jax.grad(loss)(jnp.array([[-1e3, 0]], dtype)))).all()


def test_saturated_gradients_add_up_over_many_calls(implementation):
    def loss(logits):
        weight = jax.nn.softmax(logits)
        op = functools.partial(jax_ext.gmm_potential, implementation=implementation)
        return jax.lax.map(lambda x: op(x, weight, [1, 0], [0.05])[0], jnp.ones((999, 1))).sum()

    assert np.isfinite(jax.grad(loss)(jnp.array([[-200.0, 0]]))).all()


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float16", 1e3), ("bfloat16", 1e37), ("float32", 1e37)]
)
def test_only_a_vanishing_weights_overflow_is_hidden(implementation, dtype, scale):
    def loss(weight):
        op = functools.partial(jax_ext.gmm_potential, implementation=implementation)
        return scale * op(jnp.zeros((100, 1)), weight, np.zeros(4), [1])[0].sum()

    gradient = np.float64(jax.grad(loss)(jnp.array([[0.2, 0.5, 0.3, 0]], dtype)))[0]
    assert gradient[:3].tolist() == [-np.inf] * 3
    assert -np.inf < gradient[3] <= -4096


def test_a_float16_score_is_right_where_the_slope_overflows(implementation):
    def loss(x):
        f, _ = jax_ext.gmm_potential(x, [[1]], [0], [2.0**-9], implementation=implementation)
        return (f / 1024).sum()

    assert jax.grad(loss)(jnp.array([0.5], "float16")) == 128


@pytest.mark.optimized
@pytest.mark.parametrize("d_f_prime", [0, 1])
@pytest.mark.parametrize("per_component", [False, True])
def test_extreme_scales_give_right_results_or_none_that_are_finite(
    implementation, per_component, d_f_prime
):
    rng, size = np.random.default_rng(0), (300, 3)

    def scales(share, *shape):
        return np.where(rng.random(shape) < share, 10 ** rng.uniform(-30, 30, shape), 1)

    unit = scales(0.5, 300, 1)
    mu = np.float32(unit * rng.normal(size=size))
    x = rng.normal(size=300) * np.where(rng.random(300) < 0.6, unit[:, 0], scales(1, 300))
    sigma = 10 ** rng.uniform(-36, 30, (300, 1))
    case = mixture(
        (300,),
        3,
        x=np.where(rng.random(300) < 0.25, mu[:, 0], x),
        weight=rng.uniform(0.1, 1, size) * (rng.random(size) > [0.2, 0.1, 0]),
        mu=mu,
        sigma=sigma * rng.uniform(0.5, 2, size) if per_component else sigma[:, 0],
    )
    case.cotangents[0][...], case.cotangents[1][...] = 1, d_f_prime
    results = case.run(implementation)
    results["d_weight"] = np.where(case.operands["weight"] == 0, np.nan, results["d_weight"])
    for channel in range(300):
        for name, expected in exactly(case, channel).items():
            actual = np.atleast_1d(results[name][channel])
            finite = np.isfinite(actual)
            largest = min(np.abs(expected[finite]).max(initial=0), 1e38)
            errors = np.abs(actual[finite] - expected[finite])
            # Beside a neighbour that has overflowed, a small gradient counts for nothing.
            allowed = 1e-3 * largest + 1e-30 if finite.all() else 1e35
            assert (errors <= allowed).all(), (channel, name, actual, expected)
    assert np.isfinite(results["f_prime"]).mean() > 0.3


def test_a_gradient_near_the_top_of_the_range_is_exact(implementation):
    case = one_element(1, [1e-37, 1], [1, 0], 0.05)
    assert case.run(implementation)["d_weight"][0, 0] == pytest.approx(-1e37, rel=1e-4)


def test_terms_that_overflow_both_ways_saturate(implementation):
    case = mixture((4096, 1), 5, weight=[[0, 0, 1, 0, 0]], sigma=1e-7)
    results = case.run(implementation)
    np.testing.assert_array_equal(np.abs(results["d_weight"][0, [0, 1, 3, 4]]), 2.0**100)
    assert all(np.isfinite(value).all() for value in results.values())


def test_a_narrow_components_tail_counts_in_the_second_derivative(implementation):
    x = np.linspace(0.37, 0.45, 4000)[:, None]
    case = mixture(
        x.shape, 4, x=x, weight=[[1] * 4], mu=[0, 0, 0.321, 0.321], sigma=[[1, 1, 0.01, 0.01]]
    )
    case.cotangents[0][...], case.cotangents[1][...] = 0, 1
    np.testing.assert_allclose(
        case.run(implementation)["d_x"], case.expected()["d_x"], rtol=1e-4, atol=1e-4
    )


def test_a_channel_without_weight_leaves_the_others_alone(implementation):
    case = mixture((40, 3), 7)
    rest = Mixture(
        {k: x if k == "mu" else x[:, 1:] if k == "x" else x[1:] for k, x in case.operands.items()},
        tuple(each[:, 1:] for each in case.cotangents),
    ).expected()
    case.operands["weight"][0], case.cotangents[0][:, 0] = 0, np.inf
    results = case.run(implementation)
    assert_close(results.pop("d_mu"), rest["d_mu"], 1e-4)
    for name, value in results.items():
        axis = int(name in ("f", "f_prime", "d_x"))
        first, others = np.split(value, [1], axis)
        np.testing.assert_array_equal(first, np.inf if name == "f" else 0, err_msg=name)
        assert_close(others, rest[name], 1e-4, name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weight", -1),
        ("weight", np.nan),
        ("mu", np.inf),
        ("sigma", 0),
        ("sigma", -1),
        ("sigma", np.nan),
    ],
)
def test_an_invalid_parameter_gives_nan_in_its_channel(implementation, name, value):
    case = mixture((300, 2), 125, sigma=NARROW, mu=np.linspace([-1, -1], [1, 1], 125).T)
    expected = case.expected()
    case.operands[name].reshape(2, -1)[0, 0] = value
    results = case.run(implementation)
    for result in ("f", "f_prime", "d_x"):
        assert np.isnan(results[result][:, 0]).all()
        assert_close(results[result][:, 1], expected[result][:, 1], 1e-4)


def test_special_values_of_x_stay_in_their_element(implementation):
    case = mixture((300, 1), 125, sigma=NARROW)
    expected = case.expected()
    case.operands["x"][:4, 0] = np.nan, np.inf, -np.inf, 1e30
    results = case.run(implementation)
    np.testing.assert_array_equal(results["f"][:4, 0], [np.nan, np.inf, np.inf, np.inf])
    assert np.isnan(results["d_weight"]).all()
    for name in ("f", "f_prime", "d_x"):
        assert_close(results[name][4:], expected[name][4:], 1e-4)


@pytest.mark.parametrize("result", [0, 1])
@pytest.mark.parametrize("name", NAMES)
def test_one_gradient_of_one_result(implementation, name, result):
    case = mixture((50, 3), 6)
    case.cotangents[1 - result][...] = 0

    def loss(operand):
        results = jax_ext.gmm_potential(
            **case.operands | {name: operand}, implementation=implementation
        )
        return (results[result] * case.cotangents[result]).sum()

    assert_close(jax.jit(jax.grad(loss))(case.operands[name]), case.expected()[f"d_{name}"], 1e-4)


def test_results_repeat_bit_for_bit():
    case = mixture((64, 8, 2048), 40, channel_axis=1, sigma=0.05)
    first = case.run("kernel")
    for _ in range(19):
        jax.tree.map(np.testing.assert_array_equal, case.run("kernel"), first)


def test_gradients_stay_accurate_over_many_elements():
    def loss(weight):
        return jax_ext.gmm_potential(jnp.full((2**22, 1), 0.1), weight, [0], [1])[0].sum()

    assert_close(jax.grad(loss)(jnp.full((1, 1), 10.0)), [[-(2**22) / 10]], 1e-5)


def test_only_x_decides_the_dtype(implementation, x64):
    for x, parameters, output in (
        ("bfloat16", "float64", "bfloat16"),
        ("int8", "float16", "float32"),
    ):
        operands = (jnp.ones(shape, parameters) for shape in ((1, 1), 1, 1))
        f, f_prime = jax_ext.gmm_potential(
            jnp.full(1, 3, x), *operands, implementation=implementation
        )
        assert f.dtype == f_prime.dtype == output
        assert f_prime.item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("x", np.ones((2, 3), np.complex64), TypeError, "got complex64"),
        ("weight", np.ones((2, 4)), ValueError, r"\[C, K\] for the 3 channels on axis 1.*\(2, 4\)"),
        ("weight", np.ones(3), ValueError, r"\[C, K\].*got \(3,\)"),
        ("weight", np.ones((3, 4097)), ValueError, "from 1 to 4096 components.*got 4097"),
        ("weight", np.ones((3, 0)), ValueError, "from 1 to 4096 components.*got 0"),
        ("mu", np.ones(3), ValueError, r"shape \(4,\) or \(3, 4\).*got \(3,\)"),
        ("sigma", np.ones(4), ValueError, r"shape \(3,\) or \(3, 4\).*got \(4,\)"),
        ("sigma", 0.5, ValueError, r"shape \(3,\) or \(3, 4\).*got \(\)"),
        ("channel_axis", 2, ValueError, r"an axis of x, which has shape \(2, 3\), got 2"),
        ("channel_axis", 1.0, TypeError, "static integer, got 1.0"),
        ("implementation", "cuda", ValueError, "got 'cuda'"),
    ],
)
def test_bad_arguments(name, value, error, message):
    with pytest.raises(error, match=f"^{name} must .*{message}"):
        jax_ext.gmm_potential(**mixture((2, 3), 4).operands | {name: value})
