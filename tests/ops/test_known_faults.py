"""Inputs that broke other sequence kernels, each with its right answer."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import Problem, assert_close, cells_and, problem

pytestmark = pytest.mark.optimized


def column(values, dtype=np.float32):
    return np.asarray(values, dtype)[:, None]


def one_column(cell, operands, *, initial=None, d_output=1, d_carry=0, **options):
    steps = max(map(len, operands.values()))
    if initial is not None:
        operands["initial_carry"] = np.float32([initial])
    cotangents = {"output": column([d_output] * steps), "carry": np.float32([d_carry])}
    return Problem(cell, operands, options, cotangents)


def one_channel(x, u, activation="relu", **options):
    return one_column(activation, {"x": column(x), "u": np.float32([u])}, **options)


def scan(a, b, **options):
    if np.ndim(a):
        return one_column("linear", {"a": column(a), "b": column(b)}, **options)
    return one_column("constant", {"a": np.float32([a]), "b": column(b)}, **options)


def assert_exactly(results, **expected):
    for name, values in expected.items():
        np.testing.assert_array_equal(results[name].ravel(), values, err_msg=name)


def test_a_boundary_is_read_at_the_right_step(implementation):
    results = one_channel([1] * 4, 0.5, segment_ids=np.int32([0, 0, 1, 1])).run(implementation)
    assert_exactly(results, output=[1, 1.5, 1, 1.5], d_x=[1.5, 1, 1.5, 1], d_u=2)


def test_the_carrys_cotangent_counts(implementation):
    results = one_channel([1] * 3, 0.5, initial=4, d_output=0, d_carry=1).run(implementation)
    assert_exactly(results, carry=2.25, d_u=5, d_x=[0.25, 0.5, 1], d_initial_carry=0.125)


def test_the_carrys_cotangent_counts_in_a_scan(implementation):
    results = scan([0.5] * 3, [1] * 3, initial=4, d_output=0, d_carry=1).run(implementation)
    assert_exactly(
        results, carry=2.25, d_a=[1, 1.5, 2.5], d_b=[0.25, 0.5, 1], d_initial_carry=0.125
    )


def test_a_zero_gate_has_a_gradient(implementation):
    assert_exactly(scan([0.5, 0, 0.5], [1] * 3).run(implementation), d_a=[0, 1.5, 1])


def test_whole_and_stepwise_agree(implementation):
    assert_exactly(scan(0.5, [1] * 3, initial=-2).run(implementation), output=[0, 1, 1.5])
    for previous, state in ((-2, 0), (0, 1), (1, 1.5)):
        assert_exactly(
            scan(0.5, [1], initial=previous).run(implementation), output=state, carry=state
        )


@pytest.mark.parametrize("a", [1.01, 2, -3, 1e30])
def test_gates_above_1_over_a_zero_state_stay_finite(implementation, a):
    for gates in (a, [a] * 20_000):
        results = scan(gates, [0] * 19_999 + [1], d_output=0).run(implementation)
        assert_exactly(results, output=[0] * 19_999 + [1], d_a=0, d_b=0)


def test_a_state_that_overflows_stays_infinite_as_in_a_loop(implementation):
    gates = [1] * 3000 + [1.5] * 60 + [1 / 1.5] * 60 + [1] * 3000
    results = scan(gates, [0] * 6120, initial=1e30, d_output=0).run(implementation)
    assert np.isposinf(results["output"][3060:]).all()


@pytest.mark.parametrize(
    "cell", ["fo_pool", "f_pool", "sru", "tanh_sru", "min_gru", "positive_gru", "rg_lru"]
)
def test_saturated_gates(implementation, cell):
    case = problem(cell, (2,), 300, 9, uses=("initial_carry",))
    gates = case.operands["gates"]
    gates[...] = np.random.default_rng(0).choice([-100, 0, 100], gates.shape)
    assert all(np.isfinite(value).all() for value in case.check(implementation).values())


@pytest.mark.parametrize("make", [one_channel, lambda b, a, **options: scan(a, b, **options)])
def test_reverse_over_padding(implementation, make):
    results = make([1, 4, np.nan, np.nan], 0.5, seq_lengths=2, reverse=True)
    results = results.run(implementation)
    assert_exactly(results, output=[3, 4, 0, 0], carry=3)
    gradients = sorted((x.ravel().tolist() for name, x in results.items() if name.startswith("d_")))
    assert gradients == [[1, 1.5, 0, 0], [4]]


def test_an_empty_row_passes_its_carry_through(implementation, cell):
    case = problem(cell, (3,), 4, 2, seq_lengths=np.int32([0, 2, 4]))
    case.operands["initial_carry"] = np.full_like(case.cotangents["carry"], 7)
    results = case.check(implementation)
    np.testing.assert_array_equal(results["carry"][0], 7)
    np.testing.assert_array_equal(results["d_initial_carry"][0], case.cotangents["carry"][0])


@pytest.mark.parametrize(
    ("ids", "output"),
    [([0, 1, 0], [3, 2, 3]), ([0, -1, 0], [3, 0, 3]), ([-1, 0, 0], [0, 4, 7]), ([-5] * 3, [0] * 3)],
)
def test_only_the_first_run_of_an_id_gets_the_carry(implementation, ids, output):
    results = one_channel([1, 2, 3], 1, initial=2, segment_ids=np.int32(ids)).run(implementation)
    assert_exactly(results, output=output)


def test_a_cut_on_a_boundary(implementation):
    results = one_channel([1, 1], 0.5, initial=1.5, reset_carry=True).run(implementation)
    assert_exactly(results, output=[1, 1.5], d_initial_carry=0)
    results = scan(0.5, [1, 1], initial=1.5, reset_carry=True).run(implementation)
    assert_exactly(results, output=[1, 1.5], d_initial_carry=0)


def test_a_reset_discards_a_nan_carry(implementation):
    case = one_channel([1, 1], 0.5, initial=np.nan, reset_carry=True)
    assert_exactly(case.run(implementation), output=[1, 1.5], d_u=1)


@pytest.mark.parametrize("u", [0, 2, -2, 1.25, 8])
@pytest.mark.sanitize
def test_a_dead_relu_does_not_overflow(implementation, u):
    results = one_channel([-9, 1] * 2048, u).run(implementation)
    assert_exactly(results, output=[0, 1] * 2048, d_x=[0, 1] * 2048, d_u=0)


@pytest.mark.parametrize("u", [3, 1e30])
def test_a_steep_gate_over_a_zero_state_stays_finite(implementation, u):
    assert_exactly(one_channel([0] * 4096, u).run(implementation), output=0, d_x=0, d_u=0)


def test_a_steep_gate_over_a_zero_cotangent_stays_finite(implementation):
    case = one_channel([0] * 4096, 1e30, activation="tanh", d_output=0)
    assert_exactly(case.run(implementation), output=0, d_x=0, d_u=0)


def test_an_unstable_fixed_point_holds_as_in_a_loop(implementation):
    case = one_channel([-2] * 2000, 3, initial=1, d_output=0)
    assert_exactly(case.run(implementation), output=1)


@pytest.mark.parametrize(("cell", "mask"), cells_and("bool", "scalar"))
def test_special_values_spread_as_in_a_loop(implementation, cell, mask):
    case = problem(cell, (4,), 1400, 40, mask=mask)
    for row, poison in enumerate((np.nan, np.inf, -np.inf)):
        case.operands[case.data_name][row, np.arange(40) * 35, np.arange(40)] = poison
    results, expected = case.run(implementation), case.expected()
    for name in ("output", "carry"):
        assert_close(results[name], expected[name], 1e-5, name)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_state_is_not_a_16_bit_accumulator(implementation, dtype):
    x, u = jnp.ones((4096, 1), dtype), jnp.ones(1, dtype)
    for op, operands in ((jax_ext.indrnn, (x, u)), (jax_ext.linear_scan, (x, x))):
        carry, _ = op(*operands, return_carry=True, implementation=implementation)
        assert carry.dtype == np.float32
        assert carry == 4096


def test_inference_zoneout(implementation):
    problem("tanh", (2,), 50, 4, zoneout_mask=0.7).check(implementation)


def test_relus_derivative_at_zero_is_zero(implementation):
    assert_exactly(one_channel([1, -1, 1], 1).run(implementation), d_x=[1, 0, 1])


@pytest.mark.parametrize(
    ("length", "valid"),
    [
        (np.int8(100), 100),
        (np.int8(-3), 0),
        (np.uint8(255), 200),
        (np.uint32(2**32 - 1), 200),
        (np.int64(2**32 + 1), 200),
        (np.int64(-(2**32) + 1), 0),
        (np.int32(-(2**31)), 0),
        (2**40, 200),
    ],
)
def test_lengths_are_clamped_in_any_integer_type(implementation, length, valid):
    y = jax_ext.indrnn(jnp.ones((200, 1)), [0], seq_lengths=length, implementation=implementation)
    assert y.sum() == valid


@pytest.mark.parametrize(
    "container",
    [np.asarray, list, tuple, np.ndarray.tolist, memoryview, collections.deque],
    ids=["array", "list", "tuple", "ints", "buffer", "deque"],
)
def test_wide_integers_do_not_wrap_around_in_any_container(container):
    x, wide = jnp.ones((2, 2, 1)), np.int64([2**32 + 1, 2**31])
    assert jax_ext.linear_scan(0, x, seq_lengths=container(wide)).sum() == 4
    with pytest.raises(ValueError, match="offsets must fit in int32"):
        jax_ext.segment_ids_from_offsets(container(np.int64([0, 2**32])), 1)
    with pytest.raises(ValueError, match="segment_ids must fit in int32"):
        jax_ext.linear_scan(0, x, segment_ids=container(np.stack([wide, wide])))


def test_wide_ids_keep_all_their_bits(implementation, x64):
    case = one_channel([1, 1, 1], 1, segment_ids=np.int64([1, 2**32 + 1, 2**31]))
    assert_exactly(case.run(implementation), output=[1, 1, 1])


@pytest.mark.parametrize("shape", [(64, 2048, 256), (1, 65536, 96)])
@pytest.mark.parametrize(
    "op",
    [
        jax_ext.indrnn,
        lambda b, a: jax_ext.linear_scan(a, b),
        lambda x, w: jax_ext.causal_conv(x, jnp.tile(w, (7, 1)), w),
    ],
)
def test_results_repeat_bit_for_bit(op, shape):
    x, d_output = jax.random.normal(jax.random.key(0, impl="rbg"), (2, *shape))
    weights = 1 - jnp.geomspace(1e-5, 2, shape[-1])

    @jax.jit
    def run(x, weights, d_output):
        output, pull_back = jax.vjp(op, x, weights)
        return output, *pull_back(d_output)

    first = run(x, weights, d_output)
    for _ in range(19):
        for again, expected in zip(run(x, weights, d_output), first, strict=True):
            assert jnp.array_equal(again, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("data", ["float32", "same"])
@pytest.mark.parametrize("shape", [(2, 4, 1), (1, 4, 2)], ids=["channels", "rows"])
@pytest.mark.parametrize("op", ["gate", "mask", "own cell"])
def test_a_broadcast_16_bit_operands_gradient_is_rounded_once(
    implementation, op, shape, data, dtype
):
    """Its terms nearly cancel, and in float16 they overflow."""
    x = jnp.full((2, 4, 2), 100, dtype if data == "same" else data)
    weights = np.where(np.indices(x.shape)[shape.index(1)], -992, 1000).astype("f4")

    def step(h, own):
        return (own[0].astype("f4") * h + own[1].astype("f4"),) * 2

    def loss(gate, x):
        options = {"implementation": implementation}
        if op == "gate":
            y = jax_ext.linear_scan(gate, x, **options)
        elif op == "mask":
            y = jax_ext.indrnn(x, jnp.full(2, 0.5), zoneout_mask=gate, **options)
        else:
            y = jax_ext.scan(
                step,
                jnp.zeros((2, 2)),
                jax.tree.map(lambda z: z.swapaxes(0, 1), (gate, x)),
                **options,
            )[1].swapaxes(0, 1)
        return (y.astype("f4") * weights).sum()

    gate = jnp.full(shape, 0.5, dtype)
    assert_close(jax.grad(loss)(gate, x), jax.grad(loss)(gate.astype("f4"), x.astype("f4")), 4e-3)


@pytest.mark.parametrize("level", [1000.1, 2e38])
@pytest.mark.parametrize("op", ["forget_mult", "min_gru", "sru"])
def test_a_gate_between_equal_values_has_no_gradient(op, level):
    # So short that a GPU walks it too. Composed steps could move the state by its last digit.
    x, zeros = jnp.full((8, 1), level, "f4"), jnp.zeros((2, 1))
    options = {"initial_carry": x[0], "implementation": "kernel"}

    def loss(gate):
        if op == "forget_mult":
            return jax_ext.forget_mult(x, gate + 0.25, **options)
        if op == "min_gru":
            return jax_ext.min_gru(jnp.concatenate([x, gate], -1), **options)
        return jax_ext.sru(jnp.concatenate([x, gate, gate], -1), x, zeros, zeros, **options)

    outputs, pull_back = jax.vjp(loss, jnp.zeros_like(x))
    np.testing.assert_array_equal(outputs, x)
    np.testing.assert_array_equal(pull_back(jnp.full_like(x, 1.1))[0], 0)
