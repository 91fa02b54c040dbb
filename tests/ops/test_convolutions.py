"""What the convolutions have beyond the shared suite: widths, row convolution and known faults."""

import functools
import itertools
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import EVERYTHING, REAL_DTYPES, Problem, assert_close, assert_trees_close, problem

# Both sides of each point at which a plan changes.
WIDTHS = [1, 2, 3, 4, 8, 9, 11, 20, 21, 32, 33, 64, 65, 129, 257, 1023, 1024]


def column(values):
    return np.float32(values)[:, None]


@pytest.mark.parametrize("cell", ["conv", "silu_conv"])
@pytest.mark.parametrize(
    ("implementation", "taps"),
    [pytest.param("kernel", n, marks=[pytest.mark.sanitize] * (n in (20, 65, 257))) for n in WIDTHS]
    + [("xla", 1), ("xla", 33), ("xla", 1024)],
)
def test_every_kind_of_width(implementation, cell, taps):
    draw = random.Random(f"{cell} {taps}")
    for uses, steps in ((EVERYTHING, 2 * taps + 37), (("initial_carry",), taps + 140)):
        problem(
            cell,
            (3,),
            steps,
            draw.choice([3, 10] if taps > 100 else [7, 36, 70]),
            taps=taps,
            dtype=draw.choice(REAL_DTYPES),
            uses=uses,
            reverse=draw.random() < 0.5,
            time_major=draw.random() < 0.5,
        ).check(implementation)


@pytest.mark.pairwise
@pytest.mark.parametrize("uses", [(), ("initial_carry",), EVERYTHING])
@pytest.mark.parametrize(("steps", "taps"), [(1, 4), (2, 20), (7, 40), (30, 300)])
def test_fewer_steps_than_taps(implementation, steps, taps, uses):
    problem("silu_conv", (6,), steps, 4, taps=taps, uses=uses).check(implementation)


@pytest.mark.sanitize
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("taps", [4, 20, 70])
def test_segments_shorter_than_the_filter(implementation, taps, reverse):
    ids = np.random.default_rng(0).integers(-1, 2, (7, 30)).repeat(2, -1).astype(np.int32)[:, 1:]
    ids[0], ids[1, :50], ids[2, 3:], ids[3] = -1, -1, -1, np.arange(59)
    options = {"uses": ("bias", "initial_carry"), "segment_ids": ids, "reverse": reverse}
    problem("silu_conv", (7,), 59, 6, taps=taps, **options).check(implementation)


@pytest.mark.parametrize("taps", [3, 20, 33, 70])
def test_a_nan_spreads_exactly_as_far_as_the_filter(implementation, taps):
    case = problem("conv", (), 400, 2, taps=taps)
    case.operands["x"][200, 0] = case.cotangents["output"][200, 0] = np.nan
    results, expected = case.run(implementation), case.expected()
    assert np.isnan(results["output"]).sum() == np.isnan(results["d_x"]).sum() == taps
    for name in ("output", "d_x"):
        assert_close(results[name], expected[name], 1e-5, name)
    assert_close(results["d_w"][:, 1], expected["d_w"][:, 1], 1e-4)


@pytest.mark.parametrize("taps", [4, 40])
def test_the_carry_of_an_empty_row_touches_nothing(implementation, taps):
    options = {"uses": ("bias", "initial_carry"), "seq_lengths": np.int32([0, 9])}
    case = problem("silu_conv", (2,), 9, 3, taps=taps, **options)
    case.operands["initial_carry"][0] = np.nan
    assert np.isfinite(case.check(implementation)["d_w"]).all()


@pytest.mark.pairwise
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("uses", [(), ("seq_lengths", "segment_ids")])
@pytest.mark.parametrize("taps", [1, 6, 40])
def test_row_conv_is_the_mirror_of_causal_conv(implementation, taps, uses, time_major):
    case = problem("conv", (2, 3), 90, 5, taps=taps, uses=uses, time_major=time_major)
    op = functools.partial(jax_ext.row_conv, **case.options, implementation=implementation)
    y, pull_back = jax.vjp(op, case.operands["x"], case.operands["w"][::-1])
    d_x, d_w = pull_back(case.cotangents["output"])
    case.options["reverse"], case.cotangents["carry"][...] = True, 0
    expected = case.expected()
    assert_trees_close([y, d_x, d_w[::-1]], [expected[name] for name in ("output", "d_x", "d_w")])


def test_causal_conv_streams_row_conv(implementation):
    x, w = problem("conv", (2,), 30, 3, taps=6).operands.values()

    def step(carry, frame):
        options = {"initial_carry": carry, "return_carry": True, "implementation": implementation}
        return jax_ext.causal_conv(frame[:, None], w, **options)

    frames = np.pad(x, [(0, 0), (0, 5), (0, 0)]).swapaxes(0, 1)
    streamed = jax.lax.scan(step, jnp.zeros((2, 5, 3)), frames)[1][5:, :, 0].swapaxes(0, 1)
    assert_close(streamed, jax_ext.row_conv(x, w, implementation=implementation), 1e-6)


def test_a_chunk_shorter_than_the_filter(implementation):
    operands = {"x": column([4]), "w": column([1] * 4), "initial_carry": column([1, 2, 3])}
    cotangents = {"output": column([0]), "carry": column([10, 20, 30])}
    results = Problem("conv", operands, {}, cotangents).run(implementation)
    expected = {"output": [10], "carry": [2, 3, 4], "d_x": [30], "d_initial_carry": [0, 10, 20]}
    assert {name: results[name].ravel().tolist() for name in expected} == expected


@pytest.mark.parametrize(
    ("op", "ids", "expected"),
    [
        (jax_ext.causal_conv, [0, 0, 2, 2, 2], [1, 3, 3, 7, 12]),
        (jax_ext.row_conv, [0, 0, 2, 2, 2], [3, 2, 12, 9, 5]),
        (jax_ext.causal_conv, [0, 1, 0], [1, 2, 3]),
        (jax_ext.row_conv, [0, -1, 0], [1, 0, 3]),
    ],
)
def test_nothing_leaks_between_segments(implementation, op, ids, expected):
    x = column(np.arange(len(ids)) + 1)
    y = op(x, column([1] * 3), segment_ids=ids, implementation=implementation)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("op", [jax_ext.causal_conv, jax_ext.row_conv])
def test_the_tail_past_the_last_offset_is_written(implementation, op):
    ids = jax_ext.segment_ids_from_offsets([0, 2, 2, 5], 8)
    op = functools.partial(op, segment_ids=ids, implementation=implementation)
    y, pull_back = jax.vjp(op, column([1] * 5 + [np.nan] * 3), column([1] * 3))
    d_x, d_w = pull_back(jnp.ones_like(y))
    assert y[5:].ravel().tolist() == d_x[5:].ravel().tolist() == [0, 0, 0]
    assert sorted(d_w.ravel().tolist()) == [1, 3, 5]


NAMES = ("x", "w", "bias", "initial_carry")


@pytest.mark.parametrize(("cell", "taps"), [("conv", 5), ("silu_conv", 5), ("silu_conv", 40)])
@pytest.mark.parametrize("names", [*itertools.combinations(NAMES, 1), NAMES[1:3]], ids="+".join)
def test_only_the_gradients_asked_for_are_computed(cell, taps, names):
    case = problem(cell, (3,), 50, 4, taps=taps, uses=EVERYTHING)
    case.cotangents["carry"][...] = 0

    @jax.jit
    @jax.grad
    def gradients(moving):
        return (case.op(**case.operands | moving, **case.options) * case.cotangents["output"]).sum()

    moving, expected = {name: case.operands[name] for name in names}, case.expected()
    assert_trees_close(gradients(moving), {name: expected[f"d_{name}"] for name in names}, 1e-4)
    text = gradients.lower(moving).as_text()
    ((operands, results),) = re.findall(
        r'conv_backward.*operands = "(.*?)".*results = "(.*?)"', text
    )
    assert set(results.split()) == {*(f"d_{name}" for name in names), "scratch"}
    assert ("x" in operands.split()) == ("w" in names or cell == "silu_conv")


def test_the_filters_gradient_stays_accurate_over_many_steps():
    x = jnp.full((2**20, 2), 0.1)
    d_w = jax.grad(lambda w: jax_ext.row_conv(x, w).sum())(jnp.ones((2, 2)))
    assert_close(d_w, np.full((2, 2), 2**20 / 10), 1e-4)


@pytest.mark.parametrize("taps", [4, 64, 1024])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_scratch_is_under_a_twentieth_of_the_output(taps, dtype):
    x, w = jax.ShapeDtypeStruct((8, 4096, 1024), dtype), jnp.ones((taps, 1024))
    op = functools.partial(jax_ext.causal_conv, seq_lengths=5)
    text = jax.jit(lambda x, w: jax.vjp(op, x, w)[1](x)).lower(x, w).as_text()
    sizes = re.findall(r"custom_call.*tensor<(\d+)xf32>\)$", text, re.M)
    assert 0 < 4 * max(map(int, sizes)) < 0.05 * x.size * x.dtype.itemsize


@pytest.mark.parametrize(
    ("x", "w", "carry", "output"),
    [
        ("bfloat16", "float32", "float32", "bfloat16"),
        ("float16", "float64", "float16", "float16"),
        ("float32", "bfloat16", "float64", "float32"),
        ("int32", "int32", "int32", "float32"),
    ],
)
def test_only_x_decides_the_dtype(implementation, x64, x, w, carry, output):
    operands = jnp.ones((3, 2), x), jnp.ones((3, 2), w)
    options = {"initial_carry": jnp.full((), 2, carry), "implementation": implementation}
    carry, y = jax_ext.causal_conv(*operands, return_carry=True, **options)
    assert carry.dtype == y.dtype == output
    assert y[:, 0].tolist() == [5, 4, 3]


def test_sums_are_not_rounded_to_16_bits(implementation):
    ones = jnp.ones((1024, 1), "bfloat16")
    assert jax_ext.causal_conv(ones, ones, implementation=implementation)[-1].item() == 1024


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("x", np.ones(3), ValueError, r"shape \[..., T, D\], got \(3,\)"),
        ("w", np.ones((1025, 3)), ValueError, "from 1 to 1024 taps.*got 1025"),
        ("w", np.ones((0, 3)), ValueError, "from 1 to 1024 taps.*got 0"),
        ("w", np.ones((3, 4)), ValueError, r"shape \[W, D\].*\(2, 5, 3\), got \(3, 4\)"),
        ("w", np.ones(3), ValueError, r"shape \[W, D\].*got \(3,\)"),
        ("w", np.ones((4, 3), np.complex64), TypeError, "got complex64"),
        ("bias", np.ones(4), ValueError, r"shape \(3,\).*got \(4,\)"),
        ("activation", "swish", ValueError, "None, 'silu', got 'swish'"),
        ("initial_carry", np.ones((2, 4, 3)), ValueError, r"to \(2, 3, 3\).*W - 1.*\(2, 4, 3\)"),
        ("return_carry", 1, TypeError, "static bool, got 1"),
        ("implementation", "cuda", ValueError, "got 'cuda'"),
    ],
)
def test_bad_arguments(name, value, error, message):
    arguments = {"x": np.ones((2, 5, 3)), "w": np.ones((4, 3)), name: value}
    for op in (jax_ext.causal_conv, jax_ext.row_conv)[: 1 + (name in ("x", "w"))]:
        with pytest.raises(error, match=f"^{name} must .*{message}"):
            jax.eval_shape(functools.partial(op, **arguments))


@pytest.mark.parametrize("reverse", [False, True])
def test_the_carrys_gradient_is_not_padded_to_a_whole_array(reverse):
    def pulled_back(x, w, d_carry, d_output):
        op = functools.partial(jax_ext.causal_conv, w=w, return_carry=True, reverse=reverse)
        return jax.vjp(op, x)[1]((d_carry, d_output))

    x, w = jnp.ones((2, 4096, 64)), jnp.ones((4, 64))
    program = jax.jit(pulled_back).lower(x, w, x[:, :3], x).compile().as_text()
    assert not re.search(r"\[2,4096,64\]\S* (pad|add|copy)\(", program)
