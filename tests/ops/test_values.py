"""Values and all gradients against the float64 loop."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import (
    EVERYTHING,
    MASKED_CELLS,
    REAL_DTYPES,
    TOLERANCES,
    assert_close,
    cells_and,
    problem,
    slopes_of,
)

MASKS = [None, "bool", "bool by step", "float", "float by channel", "scalar"]


@pytest.mark.parametrize(("cell", "mask"), cells_and("float"))
def test_the_oracle_agrees_with_finite_differences(cell, mask):
    case = problem(cell, (3,), 12, 2, dtype="float64", uses=EVERYTHING, mask=mask)
    gradients = case.expected()

    def loss():
        results = case.expected()
        return sum((results[name] * weight).sum() for name, weight in case.cotangents.items())

    for name, operand in case.operands.items():
        assert_close(gradients[f"d_{name}"], slopes_of(loss, operand), 1e-7, name)
    if mask:
        slopes = slopes_of(loss, case.options["zoneout_mask"])
        assert_close(gradients["d_zoneout_mask"], slopes, 1e-7)


@pytest.mark.pairwise
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.sanitize] * (n < 4)) for n in range(24)]
)
def test_options_combine(implementation, cell, seed):
    draw = random.Random(f"{cell} {seed}")
    problem(
        cell,
        draw.choice([(), (5,), (2, 3), (3, 1, 2)]),
        draw.choice([2, 19, 70, 300, 1100]),
        draw.choice([6, 33, 64, 200]),
        dtype=REAL_DTYPES[(seed + 1) % 4],
        mask=MASKS[(seed + seed // 12) % 6] if cell in MASKED_CELLS else None,
        uses=[name for name in EVERYTHING if draw.random() < 0.5],
        reverse=draw.random() < 0.5,
        time_major=draw.random() < 0.5,
        seed=seed,
    ).check(implementation)


@pytest.mark.pairwise
@pytest.mark.parametrize("channels", [1, 3, 33])
@pytest.mark.parametrize("steps", [1, 31, 33, 1025, 2049])
def test_a_tiles_tail_is_neutral(implementation, cell, steps, channels):
    for reverse in (False, True):
        uses = ("bias", "initial_carry")
        problem(cell, (2,), steps, channels, uses=uses, reverse=reverse).check(implementation)


@pytest.mark.parametrize(
    ("rows", "steps", "channels", "dtype", "extras"),
    [
        (1, 700, 4096, "float32", False),
        (9, 150, 1536, "float32", False),
        (9, 150, 1536, "bfloat16", True),
        (33, 45, 1032, "float64", True),
        (130, 19, 1536, "bfloat16", False),
        (301, 19, 1001, "float32", True),
    ],
)
def test_shapes_that_fill_a_gpu(cell, rows, steps, channels, dtype, extras):
    mask = "bool" if extras and cell in MASKED_CELLS else None
    uses = EVERYTHING if extras else ("initial_carry",)
    problem(cell, (rows,), steps, channels, dtype=dtype, uses=uses, mask=mask).check("kernel")


@pytest.mark.parametrize(
    ("dtype", "uses", "reverse"),
    [("float32", ("initial_carry",), False), ("bfloat16", (), True), ("float64", EVERYTHING, True)],
)
def test_sequences_that_span_many_blocks(cell, dtype, uses, reverse):
    problem(cell, (2,), 9000, 34, dtype=dtype, uses=uses, reverse=reverse).check("kernel")


@pytest.mark.parametrize(
    "cell", ["relu", "linear", "constant", "forget", "fo_pool", "sru", "min_gru", "rg_lru"]
)
def test_memory_that_spans_many_blocks(cell):
    """Gates so near 1 that a tile which started from a wrong state could not hide it."""
    case = problem(cell, (), 20_000, 3, dtype="float64", uses=("initial_carry",))
    operands, slow = case.operands, np.array([1, 0.9999, 1.00002])
    if cell == "forget":
        operands["f"] *= 1e-3
    elif cell == "rg_lru":
        operands["a_param"] -= 9
    elif "gates" in operands:
        operands["gates"][:, 3:6] += 9 if cell == "sru" else -9
    else:
        operands["u" if cell == "relu" else "a"][...] = slow
    case.check("kernel")


@pytest.mark.pairwise
@pytest.mark.parametrize("shape", [(1, 4, 65536), (65537, 4, 1)])
@pytest.mark.parametrize("cell", ["relu", "linear", "fo_pool", "conv"])
def test_grid_limits(implementation, cell, shape):
    problem(cell, shape[:1], *shape[1:], uses=EVERYTHING).check(implementation)


@pytest.mark.pairwise
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("uses", [("bias", "initial_carry"), EVERYTHING])
@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2), (3, 4, 0), (0, 0, 0)])
@pytest.mark.parametrize("cell", ["relu", "fo_pool", "sru", "rg_lru", "silu_conv"])
@pytest.mark.sanitize
def test_empty_axes(implementation, cell, shape, uses, time_major):
    problem(cell, shape[:1], *shape[1:], uses=uses, time_major=time_major).check(implementation)


def test_masks_broadcast_over_any_axes(implementation):
    case = problem("relu", (2, 3, 4, 2), 9, 5, uses=("bias",))
    case.options["zoneout_mask"] = np.random.default_rng(0).random((3, 1, 2, 1, 5)) < 0.6
    case.check(implementation)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (1, 5)])
def test_the_initial_carry_broadcasts(implementation, shape):
    case = problem("tanh", (3,), 9, 5)
    case.operands["initial_carry"] = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    case.check(implementation)


@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (1,), (9, 1), (9, 5), (3, 1, 5), (3, 9, 1), (1, 1, 1)])
def test_a_scans_gate_broadcasts(implementation, shape, dtype):
    case = problem("linear", (3,), 9, 5, dtype=dtype, uses=EVERYTHING)
    case.operands["a"] = np.random.default_rng(0).uniform(0.3, 1, shape).astype(jnp.dtype(dtype))
    case.check(implementation)


@pytest.mark.parametrize("u", [1.0, 1.002, -1.0, -1.5, 0.0])
def test_long_memory(implementation, u):
    case = problem("relu", (2,), 784, 8, uses=("initial_carry",))
    # On a grid of 1/16, the cases of -1 and -1.5 stay clear of the kink or land on it exactly.
    case.operands["x"] = np.round(case.operands["x"] * 16) / 16 + np.float32(2**-7)
    case.operands["u"][:] = u
    case.check(implementation)


def test_parameter_gradients_stay_accurate_over_many_steps():
    x, u = jnp.full((2**20, 2), 0.1), jnp.zeros(2)
    d_bias = jax.grad(lambda bias: jax_ext.indrnn(x, u, bias).sum() / 10)(jnp.zeros(2))
    assert_close(d_bias, [2**20 / 10] * 2, 1e-4)


def test_tanh_is_accurate_from_zero_to_infinity(implementation):
    sizes = np.r_[0, np.geomspace(1e-30, 1e38, 500), np.linspace(0, 10, 20_000), np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(np.float32)[None]
    y = jax_ext.indrnn(x, np.zeros(x.size), activation="tanh", implementation=implementation)
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.pairwise
@pytest.mark.parametrize("result", ["carry", "output"])
@pytest.mark.parametrize("name", ["x", "u", "bias", "initial_carry"])
def test_one_gradient_of_one_result(implementation, name, result):
    case = problem("relu", (3,), 40, 4, uses=EVERYTHING)
    case.cotangents["output" if result == "carry" else "carry"][...] = 0

    def loss(operand):
        arguments = case.operands | case.options | {name: operand}
        carry, output = jax_ext.indrnn(
            **arguments, return_carry=True, implementation=implementation
        )
        return ((carry if result == "carry" else output) * case.cotangents[result]).sum()

    assert_close(jax.jit(jax.grad(loss))(case.operands[name]), case.expected()[f"d_{name}"], 1e-4)


@pytest.mark.parametrize("uses", [(), ("seq_lengths",)])
@pytest.mark.parametrize("channels", [40, 64])
def test_the_carry_is_exactly_the_last_state(implementation, uses, channels):
    case = problem("relu", (6,), 700, channels, uses=uses)
    results = case.run(implementation)
    last = np.minimum(case.options.get("seq_lengths", 700), 700) - 1
    np.testing.assert_array_equal(results["carry"], results["output"][np.arange(6), last])


def test_gradient_clipping_acts_on_finished_gradients(implementation, activation):
    case = problem(activation, (3,), 20, 4, uses=EVERYTHING, grad_clip=0.75)
    case.operands["initial_carry"] = case.operands["initial_carry"][0]
    expected, results = case.expected(), case.run(implementation)
    assert np.abs(expected["d_u"]).max() > 0.75
    for name, value in expected.items():
        clipped = np.clip(value, -0.75, 0.75) if name.startswith("d_") else value
        assert_close(results[name], clipped, 1e-5, name)


@pytest.mark.parametrize(("grad_clip", "expected"), [(None, 1.864258), (0.01, 5 * 0.01 / 4)])
def test_a_learned_mask_learns(implementation, grad_clip, expected):
    def loss(w):
        x, options = jnp.ones((5, 1)), {"grad_clip": grad_clip, "implementation": implementation}
        return jax_ext.indrnn(x, [0.5], zoneout_mask=jax.nn.sigmoid(w * x), **options).sum()

    assert jax.grad(loss)(0.0) == pytest.approx(expected, rel=1e-5)


def steady(cell, **options):
    """40,000 equal steps, with gates near 1 that involve no rounding of their own."""
    case = problem(cell, (), 40_000, 3, **options)
    for name, operand in case.operands.items():
        operand[...] = {"a": 0.9999, "u": 0.9999, "b": 0.1, "x": 0.1, "f": 2.0**-13}[name]
    case.cotangents["output"][...], case.cotangents["carry"][...] = 0.1, 0
    return case


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *((cell, {}) for cell in ("constant", "linear", "relu")),
        ("constant", {"dtype": "complex64"}),
        ("linear", {"dtype": "complex64"}),
        ("relu", {"mask": "bool"}),
    ],
)
def test_a_steady_inputs_rounding_does_not_add_up(cell, options):
    steady(cell, **options).check("kernel")


@pytest.mark.usefixtures("on_the_cpu")
def test_the_cpu_rounds_a_blend_once_too():
    steady("forget").check("kernel")


@pytest.mark.parametrize(("dtype", "shape"), [("float32", ()), ("bfloat16", (1, 1, 1))])
def test_a_gate_for_all_steps_sums_its_gradient_accurately(implementation, dtype, shape):
    def loss(a):
        b = jnp.full((1, 40_000, 2), 0.1, dtype)
        return jax_ext.linear_scan(a, b, implementation=implementation).astype("float32").sum()

    gradient = jax.grad(loss)(jnp.full(shape, 0.5, dtype))
    assert gradient.item() == pytest.approx(0.8 * (40_000 - 3), rel=TOLERANCES[dtype][0])
