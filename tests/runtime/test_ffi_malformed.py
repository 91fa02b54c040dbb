"""Anyone can call a target through `ffi_call`. A malformed call gets an error, and no more."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ffi_calls import (
    ATTRIBUTES,
    Call,
    array,
    complex_scan,
    conv_backward,
    conv_forward,
    potential_backward,
    potential_forward,
    program_backward,
    program_forward,
    scan_backward,
    scan_forward,
    selective_backward,
    selective_forward,
    steps,
)
from jax_ext import _native

CALLS = [
    program_forward,
    program_backward,
    scan_forward,
    scan_backward,
    conv_forward,
    conv_backward,
    potential_forward,
    potential_backward,
    selective_forward,
    selective_backward,
]
SIDES = ("operands", "results")
BUFFERS = [(make, side, name) for make in CALLS for side in SIDES for name in getattr(make(), side)]
REFUSALS = (jax.errors.JaxRuntimeError, ValueError)

pytestmark = pytest.mark.usefixtures("x64")


def assert_refused(call, message):
    """And the process still computes afterwards."""
    with pytest.raises(REFUSALS, match=f"INVALID_ARGUMENT.*({message})"):
        call.run()
    assert scan_forward().run()["final_carry"].max() == 4


def test_every_target_is_here():
    assert {make().target for make in CALLS} == {name for name, *_ in _native.targets()}


@pytest.mark.parametrize(("make", "side", "name"), BUFFERS)
def test_a_misshapen_buffer_is_refused(make, side, name):
    good = getattr(make(), side)[name]
    resized = [(*good.shape[:axis], 7, *good.shape[axis + 1 :]) for axis in range(good.ndim)]
    shapes = [(), (1, *good.shape), (*good.shape[:-1], 0), *resized]
    # A scan's forward pass makes do with scratch of any length.
    makes_do = name == "scratch" and make in (scan_forward, program_forward, selective_forward)
    for shape in shapes[:2] if makes_do else shapes:
        call = make()
        getattr(call, side)[name] = array(shape, good.dtype)
        assert_refused(call, "must have|must come before")


@pytest.mark.parametrize(("make", "side", "name"), BUFFERS)
def test_a_mistyped_buffer_is_refused(make, side, name):
    good = getattr(make(), side)[name]
    narrow = jnp.bfloat16 if name == "flags" else np.uint8
    for dtype in (np.int16, np.complex64, np.float64, narrow, np.int32 if name == "mask" else bool):
        call = make()
        getattr(call, side)[name] = array(good.shape, dtype)
        assert_refused(call, "must have dtype|unsupported dtype|must be floats|do not hold")


@pytest.mark.parametrize(
    ("make", "side", "name"),
    [
        (program_forward, "operands", "x"),
        (program_forward, "operands", "param0"),
        (program_forward, "results", "y"),
        (program_backward, "operands", "saved0"),
        (program_backward, "results", "scratch"),
        (scan_forward, "operands", "x"),
        (scan_forward, "results", "output"),
        (scan_backward, "operands", "states"),
        (scan_backward, "operands", "d_output"),
        (scan_backward, "results", "d_x"),
        (scan_backward, "results", "scratch"),
        (conv_forward, "operands", "x"),
        (conv_forward, "operands", "w"),
        (conv_backward, "operands", "x"),
        (conv_backward, "operands", "d_output"),
        (potential_forward, "operands", "sigma"),
        (potential_forward, "results", "f_prime"),
        (potential_backward, "results", "scratch"),
        (selective_forward, "operands", "c"),
        (selective_backward, "operands", "saved"),
    ],
)
def test_a_missing_buffer_is_refused(make, side, name):
    call = make()
    del getattr(call, side)[name]
    assert_refused(call, f"`{name}` is missing")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("make", CALLS)
def test_names_must_match_the_buffers(make, side):
    names = list(getattr(make(), side))
    for wrong, message in [
        ([], f"expected 0 {side}"),
        (names[:-1], f"expected {len(names) - 1} {side}"),
        ([*names, "more"], f"expected {len(names) + 1} {side}"),
    ]:
        assert_refused(make().with_attributes(**{side: " ".join(wrong)}), message)
    for extra in ("more", names[0]):
        call = make().with_attributes(**{side: " ".join([*names, extra])})
        getattr(call, side)["one more"] = getattr(call, side)[names[0]]
        assert_refused(call, f"`{extra}` is unexpected or repeated")


@pytest.mark.parametrize("make", CALLS)
def test_each_attribute_must_be_there_and_have_its_type(make):
    for name in (*SIDES, *ATTRIBUTES[make().family]):
        assert_refused(make().with_attributes(**{name: None}), f"`{name}` is missing")
        for wrong in (np.float32(0.5), np.arange(2), {"nested": "text"}):
            assert_refused(make().with_attributes(**{name: wrong}), f"`{name}` must")
    assert_refused(make().with_attributes(**{"stride": 2}), "`stride` is unknown")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("program", "", "from 1 to 32 states"),
        ("program", "v0 = state f32\nnext v1", "line 2 of the program"),
        pytest.param("program", "\n" * 20_001, "at most 20000 lines", id="long"),
        ("inputs", "x", "expected name:blocks:interleaved"),
        ("inputs", "x:256:1", "expected name:blocks:interleaved"),
        ("inputs", "", "do not hold the program's values"),
        ("outputs", "", "do not hold the program's values"),
        ("interval", np.int64(0), "interval must be a power of two"),
        ("interval", np.int64(64), "interval must be a power of two"),
        ("cell", "lstm", "cell must be one of"),
        ("cell", b"\xff", "`cell` must be a UTF-8 string"),
        ("activation", "relu", "activation must be identity or silu"),
        ("state_dtype", "float16", "state_dtype must be float32"),
        ("time_axis", np.int64(2), "time_axis must come before the last axis"),
        ("time_axis", np.int64(2**63 - 1), "time_axis must come before the last axis"),
        ("time_axis", np.int64(-1), "`time_axis` must be a non-negative int64"),
    ],
)
def test_an_attributes_bad_value_is_refused(name, value, message):
    for make in (make for make in CALLS if name in ATTRIBUTES[make().family]):
        assert_refused(make().with_attributes(**{name: value}), message)


@pytest.mark.parametrize("make", CALLS)
def test_aliased_buffers_are_refused(make):
    shape = next(iter(make().results.values())).shape
    index = [x.shape for x in make().operands.values()].index(shape)
    assert_refused(dataclasses.replace(make(), aliases={index: 0}), "must not alias")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("forget_mult", "complex64", "complex64"), "state_dtype must be float32 or float64"),
        (("linear_scan", "float64", "complex64"), "data must be floats"),
        (("linear_scan", "complex64", "float32"), "data must be complex"),
        (("linear_scan", "complex64", "complex128"), "no wider than complex64"),
    ],
)
def test_real_and_complex_buffers_do_not_mix(call, message):
    assert_refused(complex_scan(*call), message)


@pytest.mark.parametrize("channels", [4, 11, 13])
def test_packed_gates_of_the_wrong_width_are_refused(channels):
    gates, states = array((2, 3, channels)), array((2, 3, 4))
    attributes = {"cell": "qrnn_fo_pool"}
    call = Call(
        scan_forward().target, {"gates": gates}, {"output": states, "scratch": array(0)}, attributes
    )
    assert_refused(call, "must have shape")
    operands = {"gates": gates, "states": states, "d_output": states}
    call = Call(
        scan_backward().target, operands, {"d_gates": gates, "scratch": array(0)}, attributes
    )
    assert_refused(call, "must have shape")


def test_sizes_past_the_limits_are_refused():
    call = conv_forward()
    call.operands["w"] = array((1, 1025, 4))
    assert_refused(call, "1 to 1024 taps, got 1025")
    call = potential_forward()
    call.operands["weight"] = array((1, 2, 4097))
    assert_refused(call, "1 to 4096 components, got 4097")
    call = selective_forward()
    call.operands["a"] = array((1, 257, 4))
    assert_refused(call, "1 to 256 states, got 257")


def test_a_wide_silu_needs_its_slopes():
    operands = {"x": steps([1]), "w": array((1, 33, 4)), "d_output": steps([1])}
    results = {"d_x": steps([1]), "scratch": array(0)}
    call = Call(conv_backward().target, operands, results, {"activation": "silu"})
    assert_refused(call, "`slopes` is missing")


@pytest.mark.sanitize
@pytest.mark.parametrize("make", [program_forward, program_backward])
def test_a_mangled_program_runs_or_is_refused(make):
    rng, outcomes = np.random.default_rng(0), set()
    lines = (ATTRIBUTES["program"] | make().attributes)["program"].splitlines()
    words = [*" ".join(lines).split(), "div", "max", "i32", "f64", "bool", "constant", "v99", "é"]
    for _ in range(100):
        mangled = [line.split() for line in lines]
        own = mangled[rng.integers(len(mangled))]
        own[rng.integers(len(own))] = rng.choice(words)
        try:
            make().with_attributes(program="\n".join(map(" ".join, mangled))).run()
            outcomes.add("ran")
        except REFUSALS as error:
            outcomes.add("refused" if "INVALID_ARGUMENT" in str(error) else str(error))
    assert outcomes == {"ran", "refused"}


def test_first_steps_need_flags():
    call = conv_forward()
    del call.operands["flags"]
    assert_refused(call, "`first_step` is unexpected")


def mutated(call, rng):
    """Changes many buffers alike, so as to get past the first checks."""
    for _ in range(rng.integers(1, 4)):
        axis, size, share = rng.integers(3), rng.choice([0, 1, 2, 33]), rng.choice([0.3, 1, 1])
        kind, dtype = rng.integers(5), rng.choice(["float16", "bfloat16", "float64"])
        for buffers in (call.operands, call.results):
            for name, x in list(buffers.items()):
                if name == "scratch" or rng.random() >= share:
                    continue
                if kind < 2 and x.shape[axis] > 1:
                    buffers[name] = np.resize(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
                elif kind == 2:
                    buffers[name] = np.expand_dims(x, 2 * (axis > 0))
                elif kind == 3 and x.dtype == np.float32 and x.shape[0] > 1:
                    buffers[name] = x.astype(dtype)
                elif kind == 4 and rng.random() < 0.2:
                    del buffers[name]
    call.results["scratch"] = array(rng.choice([0, 50, 20_000, 20_000]))
    return call


@pytest.mark.sanitize
@pytest.mark.parametrize("make", CALLS)
def test_a_mutated_call_runs_or_is_refused_and_never_panics(make):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(60):
        try:
            mutated(make(), rng).run()
            outcomes.append("ran")
        except REFUSALS as error:
            outcomes.append("refused" if "INVALID_ARGUMENT" in str(error) else str(error))
    assert set(outcomes) == {"ran", "refused"}
