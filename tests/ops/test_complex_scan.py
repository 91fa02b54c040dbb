"""`linear_scan` on complex numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from problems import EVERYTHING, assert_close, assert_results_close, assert_trees_close, problem

both_gates = pytest.mark.parametrize("cell", ["linear", "constant"])
both_widths = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


@pytest.mark.pairwise
@both_gates
@both_widths
@pytest.mark.parametrize(
    ("batch", "steps", "channels", "options"),
    [
        ((), 1, 1, {}),
        ((2, 3), 70, 33, {"uses": EVERYTHING, "reverse": True}),
        ((5,), 1025, 6, {"uses": EVERYTHING, "time_major": True}),
        ((2,), 0, 3, {"uses": ("initial_carry",)}),
    ],
)
def test_values_and_gradients(implementation, cell, dtype, batch, steps, channels, options):
    problem(cell, batch, steps, channels, dtype=dtype, **options).check(implementation)


@both_gates
@both_widths
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("rows", "steps", "channels"), [(1, 9000, 35), (9, 50, 1030), (40, 9, 1031)]
)
def test_every_engine(cell, dtype, rows, steps, channels):
    problem(cell, (rows,), steps, channels, dtype=dtype, uses=("initial_carry",)).check("kernel")


@both_widths
def test_an_lrus_gates_near_the_unit_circle(implementation, dtype):
    case = problem("constant", (2,), 5000, 16, dtype=dtype, uses=("initial_carry",))
    case.operands["a"] *= np.linspace(0.9, 0.999, 16) / np.abs(case.operands["a"])
    case.check(implementation)


def test_gradients_follow_jaxs_convention(implementation):
    case = problem("linear", (), 20, 3, dtype="complex64")

    def gradients(scan):
        return jax.grad(lambda a, b: jnp.abs(scan(a, b)).sum(), (0, 1))(*case.operands.values())

    def combine(early, late):
        return late[0] * early[0], late[0] * early[1] + late[1]

    assert_trees_close(
        gradients(lambda a, b: jax_ext.linear_scan(a, b, implementation=implementation)),
        gradients(lambda a, b: lax.associative_scan(combine, (a, b))[1]),
    )


@both_gates
@pytest.mark.parametrize("name", ["a", "b", "initial_carry"])
def test_one_complex_operand_is_enough(implementation, cell, name):
    case = problem(cell, (2,), 30, 3, dtype="complex64", uses=EVERYTHING)
    case.operands = {key: x if key == name else x.real for key, x in case.operands.items()}
    results = case.run(implementation)
    assert all(results[f"d_{key}"].dtype == x.dtype for key, x in case.operands.items())
    assert_results_close(results, case.expected())


@pytest.mark.parametrize(
    ("a", "b", "output", "carry"),
    [
        (0.5j, "bfloat16", "complex64", "complex64"),
        (0.5j, "int32", "complex64", "complex64"),
        (0.5j, "float64", "complex128", "complex128"),
        (np.complex128([0.5j]), "complex64", "complex64", "complex128"),
        (np.complex128([[0.5j]]), "float16", "complex128", "complex128"),
        (np.float64([0.5]), "complex64", "complex64", "complex128"),
    ],
)
def test_dtypes(implementation, x64, a, b, output, carry):
    def loss(a):
        results = jax_ext.linear_scan(
            a, jnp.ones((3, 1), b), return_carry=True, implementation=implementation
        )
        assert [x.dtype for x in results] == [carry, output]
        return results[1][-1, 0].real

    value, gradient = jax.value_and_grad(loss)(a)
    assert_close(value, np.sum(a * a + a + 1).real, 1e-6)
    assert_close(gradient, 2 * a + 1, 1e-6)


@pytest.mark.parametrize("a", [1.01j, 2 - 2j, 1e30j])
def test_gates_outside_the_unit_circle_over_a_zero_state_stay_finite(implementation, a):
    b = np.zeros((20_000, 1), np.complex64)
    b[-1] = 1j
    np.testing.assert_array_equal(jax_ext.linear_scan(a, b, implementation=implementation), b)


def test_a_gate_for_each_channel_is_not_expanded():
    a, b = (jax.ShapeDtypeStruct(shape, "complex64") for shape in [(64,), (4, 4096, 64)])
    plan = jax.jit(jax_ext.linear_scan).lower(a, b).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 0.05 * plan.output_size_in_bytes
