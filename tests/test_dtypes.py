"""Which dtypes results and gradients take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import assert_close, problem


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
