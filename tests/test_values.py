"""Values and all gradients against the float64 loop."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import EVERYTHING, assert_close, problem

DTYPES = ["float32", "bfloat16", "float16", "float64"]
MASKS = [None, "bool", "bool by step", "float", "float by channel", "scalar"]


@pytest.mark.parametrize("mask", [None, "float"])
def test_the_oracle_agrees_with_finite_differences(activation, mask):
    case = problem((3,), 12, 2, dtype="float64", uses=EVERYTHING, mask=mask, activation=activation)
    gradients = case.expected()

    def loss():
        results = case.expected()
        return sum((results[name] * weight).sum() for name, weight in case.cotangents.items())

    for name, operand in case.operands.items():
        slopes = np.zeros_like(operand)
        for index in np.ndindex(operand.shape):
            for sign in (1, -1):
                operand[index] += sign * 1e-6
                slopes[index] += sign * loss() / 2e-6
                operand[index] -= sign * 1e-6
        assert_close(gradients[f"d_{name}"], slopes, 1e-7, name)


@pytest.mark.parametrize("seed", range(72))
@pytest.mark.sanitize
def test_options_combine(implementation, seed):
    draw = random.Random(seed)
    problem(
        draw.choice([(), (5,), (2, 3), (3, 1, 2)]),
        draw.choice([2, 19, 70, 300, 1100]),
        draw.choice([6, 33, 64, 200]),
        dtype=DTYPES[seed % 4],
        mask=MASKS[seed // 4 % 6],
        uses=[name for name in EVERYTHING if draw.random() < 0.5],
        activation=draw.choice(["relu", "relu", "tanh"]),
        reverse=draw.random() < 0.5,
        time_major=draw.random() < 0.5,
        seed=seed,
    ).check(implementation)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 33])
@pytest.mark.parametrize("steps", [1, 31, 33, 1025, 2049])
def test_a_tiles_tail_is_neutral(implementation, activation, steps, channels, reverse):
    uses = ("bias", "initial_carry")
    case = problem((2,), steps, channels, uses=uses, activation=activation, reverse=reverse)
    case.check(implementation)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize(
    ("rows", "steps", "channels", "extras"),
    [(9, 150, 1536, False), (33, 45, 1032, True), (130, 19, 1536, False), (301, 19, 1001, True)],
)
def test_shapes_that_fill_a_gpu(activation, dtype, rows, steps, channels, extras):
    options = {"uses": EVERYTHING, "mask": "bool"} if extras else {"uses": ("initial_carry",)}
    problem((rows,), steps, channels, dtype=dtype, activation=activation, **options).check("kernel")


@pytest.mark.parametrize("shape", [(1, 4, 65536), (65537, 4, 1)])
def test_grid_limits(implementation, shape):
    problem(shape[:1], *shape[1:], uses=EVERYTHING).check(implementation)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("uses", [("bias", "initial_carry"), EVERYTHING])
@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2), (3, 4, 0), (0, 0, 0)])
@pytest.mark.sanitize
def test_empty_axes(implementation, shape, uses, time_major):
    problem(shape[:1], *shape[1:], uses=uses, time_major=time_major).check(implementation)


def test_masks_broadcast_over_any_axes(implementation):
    case = problem((2, 3, 4, 2), 9, 5, uses=("bias",))
    case.options["zoneout_mask"] = np.random.default_rng(0).random((3, 1, 2, 1, 5)) < 0.6
    case.check(implementation)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (1, 5)])
def test_the_initial_carry_broadcasts(implementation, shape):
    case = problem((3,), 9, 5, activation="tanh")
    case.operands["initial_carry"] = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    case.check(implementation)


@pytest.mark.parametrize("u", [1.0, 1.002, -1.0, -1.5, 0.0])
def test_long_memory(implementation, u):
    case = problem((2,), 784, 8, uses=("initial_carry",))
    # On a grid of 1/16, the cases of -1 and -1.5 stay clear of the kink or land on it exactly.
    case.operands["x"] = np.round(case.operands["x"] * 16) / 16 + np.float32(2**-7)
    case.operands["u"][:] = u
    case.check(implementation)


def test_parameter_gradients_stay_accurate_over_many_steps():
    x, u = jnp.full((2**20, 2), 0.1), jnp.zeros(2)
    d_bias = jax.grad(lambda bias: jax_ext.indrnn(x, u, bias).sum() / 10)(jnp.zeros(2))
    assert_close(d_bias, [2**20 / 10] * 2, 1e-4)


def test_tanh_is_accurate_near_zero(implementation):
    x = np.geomspace(1e-8, 20, 500, dtype=np.float32)[None]
    y = jax_ext.indrnn(x, np.zeros(500), activation="tanh", implementation=implementation)
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize("result", ["carry", "output"])
@pytest.mark.parametrize("name", ["x", "u", "bias", "initial_carry"])
def test_one_gradient_of_one_result(implementation, name, result):
    case = problem((3,), 40, 4, uses=EVERYTHING)
    case.cotangents["output" if result == "carry" else "carry"][...] = 0

    def loss(operand):
        arguments = case.operands | case.options | {name: operand}
        carry, output = jax_ext.indrnn(
            **arguments, return_carry=True, implementation=implementation
        )
        return ((carry if result == "carry" else output) * case.cotangents[result]).sum()

    assert_close(jax.jit(jax.grad(loss))(case.operands[name]), case.expected()[f"d_{name}"], 1e-4)


@pytest.mark.parametrize("uses", [(), ("seq_lengths",)])
def test_the_carry_is_exactly_the_last_state(implementation, uses):
    case = problem((6,), 700, 40, uses=uses)
    results = case.run(implementation)
    last = np.minimum(case.options.get("seq_lengths", 700), 700) - 1
    np.testing.assert_array_equal(results["carry"], results["output"][np.arange(6), last])


def test_gradient_clipping_acts_on_finished_gradients(implementation, activation):
    case = problem((3,), 20, 4, uses=EVERYTHING, activation=activation, grad_clip=0.75)
    case.operands["initial_carry"] = case.operands["initial_carry"][0]
    expected, results = case.expected(), case.run(implementation)
    assert np.abs(expected["d_u"]).max() > 0.75
    for name, value in expected.items():
        clipped = np.clip(value, -0.75, 0.75) if name.startswith("d_") else value
        assert_close(results[name], clipped, 1e-5, name)


@pytest.mark.parametrize("grad_clip", [None, 1.0])
def test_the_mask_gets_no_gradient(implementation, grad_clip):
    def loss(mask):
        options = {"zoneout_mask": mask, "grad_clip": grad_clip, "implementation": implementation}
        return jax_ext.indrnn(jnp.ones((4, 2)), jnp.ones(2), **options).sum()

    np.testing.assert_array_equal(jax.grad(loss)(jnp.full((4, 2), 0.5)), 0)


@pytest.mark.sanitize
@pytest.mark.parametrize(("rows", "channels"), [(9, 1030), (33, 1032), (130, 1031)])
def test_every_tiling_with_ragged_edges(rows, channels):
    problem((rows,), 37, channels, uses=EVERYTHING, mask="bool", reverse=True).check("kernel")
