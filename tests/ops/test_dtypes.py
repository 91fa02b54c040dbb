"""Which dtypes results and gradients take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import TEXTURES, assert_close, problem, weakly_typed


@pytest.mark.parametrize(
    ("dtypes", "output", "carry"),
    [
        ({"x": "bfloat16", "u": "float32"}, "bfloat16", "float32"),
        ({"x": "float16", "u": "bfloat16", "bias": "float16"}, "float16", "float32"),
        ({"x": "float32", "u": "float64"}, "float32", "float64"),
        ({"x": "bfloat16", "u": "float32", "initial_carry": "float64"}, "bfloat16", "float64"),
        ({"x": "float32", "u": "float32", "zoneout_mask": "float64"}, "float32", "float64"),
        ({"x": "bfloat16", "u": "bfloat16", "zoneout_mask": "float32"}, "bfloat16", "float32"),
        ({"x": "float64", "u": "float16"}, "float64", "float64"),
    ],
)
def test_mixed_dtypes(implementation, x64, dtypes, output, carry):
    case = problem(
        "relu", (2,), 40, 8, uses=dtypes, mask="float" if "zoneout_mask" in dtypes else None
    )
    for name, dtype in dtypes.items():
        holder = case.operands if name in case.operands else case.options
        holder[name] = holder[name].astype(jnp.dtype(dtype))
    for name, dtype in (("output", output), ("carry", carry)):
        case.cotangents[name] = case.cotangents[name].astype(jnp.dtype(dtype))
    results = case.run(implementation)
    assert (results["output"].dtype, results["carry"].dtype) == (output, carry)
    for name, operand in case.operands.items():
        assert results[f"d_{name}"].dtype == operand.dtype
    tolerances = {2: 1e-2, 4: 1e-5, 8: 1e-11}
    for name, expected in case.expected().items():
        narrowest = min(results[name].dtype.itemsize, results["output"].dtype.itemsize)
        assert_close(results[name], expected, tolerances[narrowest], name)


def test_a_long_16_bit_sequence_with_a_float64_state(x64):
    x, u = jnp.ones((1, 2048, 64), "bfloat16"), np.full(64, 0.5)
    carry, output = jax_ext.indrnn(x, u, return_carry=True)
    np.testing.assert_array_equal(carry, 2)
    np.testing.assert_array_equal(output[0, 10:], 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_nearly_saturated_tanh_keeps_its_gradient(implementation, dtype):
    case = problem("tanh", (2,), 100, 8, dtype=dtype)
    case.operands["x"] = (case.operands["x"] / 4 + 3).astype(jnp.dtype(dtype))
    case.operands["u"][:] = 0.9
    case.cotangents["carry"][...] = 0
    case.check(implementation)


def test_states_outside_float16s_range_keep_their_gradients(implementation):
    x, u = jnp.zeros((100, 1), "float16").at[0].set(1), jnp.array([0.5])
    d_x = jax.grad(lambda x: jax_ext.indrnn(x, u, implementation=implementation).sum())(x)
    assert d_x[50, 0] == 2

    def carry(a):
        b = jnp.full((100, 1), 1000, "float16")
        return jax_ext.linear_scan(a, b, return_carry=True, implementation=implementation)[0][0]

    assert jax.grad(carry)(1.0) == 4.95e6


@pytest.mark.parametrize("limit", [0.1, 1e6])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_clipped_gradients_never_round_past_the_limit(dtype, limit):
    x = jnp.ones((30, 1), dtype)
    d_x = jax.grad(lambda x: jax_ext.indrnn(x, [2], grad_clip=limit).sum())(x)
    ceiling = min(limit, float(jnp.finfo(dtype).max))
    assert 0.99 * ceiling < float(d_x.max()) <= ceiling


def test_a_traced_python_integer_is_a_mask():
    op = jax.jit(lambda mask: jax_ext.indrnn(jnp.ones((1, 1)), [1], zoneout_mask=mask))
    assert (op(0), op(1)) == (0, 1)


def test_python_scalars_do_not_promote(implementation, x64):
    x, u = jnp.ones((3, 2), jnp.bfloat16), jnp.ones(2, jnp.float32)
    options = {"zoneout_mask": 0.5, "initial_carry": 1.0, "implementation": implementation}
    carry, output = jax_ext.indrnn(x, u, return_carry=True, **options)
    assert (output.dtype, carry.dtype) == (jnp.bfloat16, jnp.float32)
    np.testing.assert_array_equal(carry, 2.5)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.int64, bool])
def test_integer_data_becomes_float32(implementation, dtype, wide):
    with jax.enable_x64(wide):
        y = jax_ext.indrnn(
            np.ones((3, 1), dtype), [2], zoneout_mask=1, implementation=implementation
        )
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, [[1], [3], [7]])


@pytest.mark.parametrize(
    ("a", "b", "output"),
    [
        (0.5, "bfloat16", "bfloat16"),
        (np.ones(2, np.float32), "bfloat16", "bfloat16"),
        (np.ones((3, 2), np.float32), "bfloat16", "float32"),
        (np.ones((3, 1), np.float16), "bfloat16", "float32"),
        (np.ones((3, 2), np.int32), "float16", "float32"),
        (np.ones(2, np.float64), "int32", "float32"),
    ],
)
def test_a_scans_gate_promotes_only_as_data(implementation, x64, a, b, output):
    assert (
        jax_ext.linear_scan(a, jnp.ones((3, 2), b), implementation=implementation).dtype == output
    )


def test_forget_mult_promotes_both_inputs(implementation):
    case = problem("forget", (2,), 30, 4)
    case.operands["f"] = case.operands["f"].astype(jnp.bfloat16)
    results, expected = case.run(implementation), case.expected()
    assert (results["output"].dtype, results["d_f"].dtype) == (np.float32, jnp.bfloat16)
    assert_close(results["output"], expected["output"], 1e-5)
    assert_close(results["d_f"], expected["d_f"], 3e-2)


def test_a_weakly_typed_gate_is_not_rounded_to_the_datas_dtype(implementation):
    a, b = jnp.where(jnp.zeros((4000, 1), bool), 0.0, 0.999), jnp.ones((4000, 1), jnp.bfloat16)
    carry, output = jax_ext.linear_scan(a, b, return_carry=True, implementation=implementation)
    assert carry.item() == pytest.approx(981.7, abs=0.05)
    assert output.dtype == jnp.bfloat16


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("linear", "a"),
        ("linear", "b"),
        ("forget", "x"),
        ("forget", "f"),
        ("sru", "gates"),
        ("rg_lru", "x"),
        ("rg_lru", "gates"),
    ],
)
def test_no_weakly_typed_input_is_rounded(implementation, cell, name, dtype):
    case = problem(cell, (2,), 30, 4, dtype=dtype)
    case.operands[name], case.weak = problem(cell, (2,), 30, 4).operands[name], (name,)
    results, expected = case.run(implementation), case.expected()
    assert results["output"].dtype == dtype
    for each in ("carry", f"d_{name}"):
        assert_close(results[each], expected[each], 1e-5, each)


def test_a_weakly_typed_double_is_not_rounded_to_float32(implementation, x64):
    a, b = weakly_typed(np.full((2, 1), 0.1)), jnp.ones((2, 1), "float32")
    carry, output = jax_ext.linear_scan(a, b, return_carry=True, implementation=implementation)
    assert (carry.item(), output.dtype) == (1.1, "float32")


@pytest.mark.pairwise
@pytest.mark.parametrize("texture", TEXTURES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_backward_pass_reads_nothing_rounded(cell, dtype, texture):
    """Cotangents that add up to 0, as a normalisation's do, leave only the states' differences."""
    case = problem(cell, (2,), 256, 8, dtype=dtype, taps=33).with_texture(texture)
    case.cotangents["output"][1] = -case.cotangents["output"][0]
    for name in case.per_step:
        case.operands[name][1] = np.float32(case.operands[name][0]) * 0.99
    results, expected = case.off_the_kink().check("kernel"), case.expected()
    for name in case.operands.keys() - case.per_step:
        assert_close(results[f"d_{name}"], expected[f"d_{name}"], 1e-3, name)


@pytest.mark.parametrize("cell", ["forget", "f_pool", "fo_pool", "min_gru", "sru"])
def test_a_gates_gradient_survives_inputs_near_1(implementation, cell):
    case, rng = problem(cell, (2,), 500, 8, dtype="bfloat16"), np.random.default_rng(0)
    values = case.operands[case.data_name][..., :8]
    values[...] = rng.normal(1, 0.01, values.shape)
    case.check(implementation)
