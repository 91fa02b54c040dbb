"""Sequences cut over four CPU devices, against the float64 loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import NamedSharding

import jax_ext
from problems import DOUBLES, EVERYTHING, MASKED_CELLS, assert_close, assert_results_close, problem
from subjects import cpu_mesh

pytestmark = [
    pytest.mark.transforms,
    pytest.mark.filterwarnings("error:jax_ext"),
    pytest.mark.usefixtures("on_the_cpu"),
]


def over_time(array, axis=-2):
    spec = P(*[None] * (axis % array.ndim), "t")
    return jax.device_put(array, NamedSharding(cpu_mesh("Auto", t=4), spec))


def run_over_time(case):
    axis = 0 if case.options.get("time_major") else -2
    cut = {name: over_time(case.operands[name], axis) for name in case.per_step}
    return dataclasses.replace(case, operands=case.operands | cut).run("kernel")


def check(case):
    dtype = case.operands[case.data_name].dtype.name
    with jax.enable_x64(dtype in DOUBLES):
        results = run_over_time(case)
    assert_results_close(results, case.expected(), dtype)


def every_pattern():
    """Rows of 8 steps in which a segment, or padding, starts and ends at every step."""
    rng, steps = np.random.default_rng(0), np.arange(8)
    spans = [(steps >= begin) & (steps < end) for begin in range(8) for end in range(begin, 9)]
    spans = np.int32(spans)
    return np.concatenate([spans - 1, -spans, spans, rng.integers(-1, 2, (60, 8), np.int32)])


@pytest.mark.parametrize(("reverse", "uses"), [(False, ("initial_carry",)), (True, ())])
def test_boundaries_and_padding_anywhere(cell, reverse, uses):
    ids = every_pattern()
    mask = "float" if cell in MASKED_CELLS else None
    case = problem(
        cell, ids.shape[:1], 8, 2, uses=uses, mask=mask, reverse=reverse, segment_ids=ids
    )
    for name in case.per_step:
        case.operands[name][ids < 0] = np.nan
    check(case)


@pytest.mark.parametrize("uses", [(), ("initial_carry", "bias")])
def test_whole_rows(cell, uses):
    check(problem(cell, (3,), 12, 2, uses=uses, reverse=bool(uses), time_major=bool(uses)))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("taps", "reverse"), [(1, 0), (2, 1), (4, 0), (6, 1), (8, 0), (40, 1)])
def test_a_filter_reaches_over_any_number_of_shards(taps, reverse, packed):
    options = {"reverse": bool(reverse)} | ({"segment_ids": every_pattern()} if packed else {})
    rows = len(every_pattern()) if packed else 2
    check(problem("silu_conv", (rows,), 8, 2, uses=("initial_carry",), taps=taps, **options))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("cell", ["relu", "forget", "conv"])
def test_dtypes(cell, dtype):
    check(problem(cell, (2, 3), 40, 4, uses=EVERYTHING, dtype=dtype))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("cell", ["linear", "constant"])
def test_complex_scans(cell, dtype):
    check(problem(cell, (2, 3), 40, 4, uses=EVERYTHING, dtype=dtype))


def test_complex_gates_near_the_unit_circle_lose_no_accuracy_over_long_shards():
    case = problem("constant", (), 2**14, 16, dtype="complex64")
    case.operands["a"] *= (1 - np.geomspace(1e-4, 1e-3, 16)) / np.abs(case.operands["a"])
    check(case)


@pytest.mark.parametrize("wanted", ["x", "w", "initial_carry"])
def test_one_of_a_convolutions_gradients_alone(wanted):
    case = problem("conv", (3,), 8, 2, uses=("initial_carry", "segment_ids"), taps=4)

    def loss(operand, operands):
        y = jax_ext.causal_conv(**operands | {wanted: operand}, **case.options)
        return (y * case.cotangents["output"]).sum()

    case.cotangents["carry"][:] = 0
    operands = case.operands | {"x": over_time(case.operands["x"])}
    gradient = jax.jit(jax.grad(loss))(operands[wanted], operands)
    assert_close(gradient, case.expected()[f"d_{wanted}"], 1e-5)


@pytest.mark.parametrize("cell", ["linear", "tanh", "conv"])
@pytest.mark.parametrize("poisoned", ["operand", "cotangent"])
def test_a_nan_spreads_over_shards_but_not_over_a_boundary(cell, poisoned):
    ids = np.int32([[0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 2, 2, 2], [0, 0, 0, 0, 1, 1, 1, 1]])
    case = problem(cell, (3,), 8, 2, segment_ids=ids, taps=8)
    array = case.operands[case.data_name] if poisoned == "operand" else case.cotangents["output"]
    array[:, 3, 0] = np.nan
    results = run_over_time(case)
    expected = case.expected()
    for name in ("output", f"d_{case.data_name}"):
        assert_close(results[name], expected[name], 1e-5, name)


def test_gates_above_1_over_a_zero_state_stay_finite():
    b = np.zeros((1024, 1), "f4")
    b[-2] = 1
    h = jax_ext.linear_scan(2.0, over_time(b))
    np.testing.assert_array_equal(h, [[0]] * 1022 + [[1], [2]])


@pytest.mark.parametrize("steps", [80, 1024])
def test_an_unstable_fixed_point_is_kept_as_a_loop_keeps_it(steps):
    h = jax_ext.linear_scan(3.0, over_time(np.full((steps, 1), 2, "f4")), initial_carry=-1.0)
    np.testing.assert_array_equal(h, np.full((steps, 1), -1))


def test_gates_just_under_1_lose_no_accuracy_over_long_shards():
    steps, rng = 2**16, np.random.default_rng(0)
    a, b = np.float32(1 - rng.uniform(0.2, 4, 16) / steps), rng.normal(size=(steps, 16))
    powers = np.float64(a) ** np.arange(steps)[:, None]
    expected = powers * np.cumsum(b / powers, 0)
    assert_close(jax_ext.linear_scan(a, over_time(np.float32(b))), expected, 1e-5)


def test_the_state_crosses_shards_in_float32():
    b = over_time(np.ones((1028, 1), jnp.bfloat16))
    assert jax_ext.linear_scan(1.0, b, return_carry=True)[0].item() == 1028


@pytest.mark.parametrize(
    "op", [jax_ext.forget_mult, lambda x, y: jax_ext.row_conv(x * y, np.ones((4, 64)))]
)
def test_no_device_holds_a_whole_sequence(op):
    def memory(devices):
        sharding = NamedSharding(cpu_mesh("Auto", t=devices), P("t"))
        x = jax.ShapeDtypeStruct((2**16, 64), "float32", sharding=sharding)
        run = jax.jit(lambda x, y, cotangent: jax.vjp(op, x, y)[1](cotangent))
        plan = run.lower(x, x, x).compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.argument_size_in_bytes + plan.output_size_in_bytes

    assert memory(4) < 0.4 * memory(1)
