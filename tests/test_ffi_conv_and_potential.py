"""The FFI targets of the convolution and the potential, called directly as docs/ffi.md says.

Exported programs hold calls like these, so the well-formed ones must keep working unchanged.
"""

import dataclasses
import math

import jax
import numpy as np
import pytest

from ffi_calls import Call, array


def steps(*rows, dtype=np.float32):
    return np.array(rows, dtype)[..., None] * array(4, dtype)


def filter_operands():
    return {
        "x": steps([1, 2, 3], [9, 4, 5]),
        "w": steps([100, 10, 1]),
        "bias": steps([0.5]),
        "flags": np.uint8([[2, 1, 2], [0, 2, 1]])[..., None],
        "first_step": np.int32([[[0]], [[1]]]),
        "initial_carry": steps([6, 7], [8, 9]),
    }


def conv_forward():
    results = {"output": array((2, 3, 4)), "scratch": array(72)}
    return Call("jax_ext_conv_forward_v1", filter_operands(), results)


def conv_backward():
    results = {"d_x": array((2, 3, 4)), "d_w": array((1, 3, 4)), "d_bias": array((1, 1, 4))}
    results |= {"d_initial_carry": array((2, 2, 4)), "scratch": array(72)}
    operands = filter_operands() | {"d_output": array((2, 3, 4))}
    return Call("jax_ext_conv_backward_v1", operands, results)


def mixture_operands():
    """Two channels, each with a weightless component and a unit Gaussian."""
    pairs = {"weight": [0, 1], "mu": [3, 0], "sigma": [1]}
    parameters = {name: np.float32([[pair, pair]]) for name, pair in pairs.items()}
    return {"x": np.full((3, 2, 1), 1.5, np.float32)} | parameters


def potential_forward():
    results = {"f": array((3, 2, 1)), "f_prime": array((3, 2, 1)), "scratch": array(40)}
    return Call("jax_ext_potential_forward_v1", mixture_operands(), results)


def potential_backward():
    operands = mixture_operands() | {"d_f": array((3, 2, 1)), "d_f_prime": array((3, 2, 1))}
    results = {name: array((1, 2, 2)) for name in ("d_weight", "d_mu", "d_sigma")}
    results |= {"d_x": array((3, 2, 1)), "scratch": array(52)}
    return Call("jax_ext_potential_backward_v1", operands, results)


CALLS = [conv_forward, conv_backward, potential_forward, potential_backward]
EXPECTED = [
    {"output": steps([671.5, 712.5, 3.5], [0, 894.5, 945.5])},
    {
        "d_x": steps([11, 1, 1], [0, 11, 1]),
        "d_w": steps([30, 21, 15]),
        "d_bias": steps([5]),
        "d_initial_carry": steps([100, 110], [100, 110]),
    },
    {"f": 1.125 + math.log(math.tau) / 2, "f_prime": 1.5},
    {"d_x": 2.5, "d_weight": [-12, -3], "d_mu": [0, -7.5], "d_sigma": [0, -12.75]},
]


@pytest.mark.sanitize
@pytest.mark.parametrize("spare", [0, 1000])
@pytest.mark.parametrize(("make", "expected"), list(zip(CALLS, EXPECTED, strict=True)))
def test_version_1(make, expected, spare):
    call = make()
    call.results["scratch"] = array(call.results["scratch"].size + spare)
    results = call.run()
    for name, value in expected.items():
        expected = np.broadcast_to(value, results[name].shape)
        np.testing.assert_allclose(results[name], expected, rtol=1e-5, err_msg=name)


def test_version_1_filter_options():
    attributes = {"activation": "silu", "newest_first": True, "reverse": True}
    operands = {"x": steps([1, 2]), "w": steps([-40, 20])}
    results = {"output": array((1, 2, 4)), "slopes": array((1, 2, 4)), "scratch": array(0)}
    results = Call(conv_forward().target, operands, results, attributes).run()
    np.testing.assert_allclose(results["slopes"], steps([0.5, 0]), atol=1e-30)

    operands = {"w": operands["w"], "slopes": steps([1, 2]), "d_output": steps([1, 1])}
    results = {"d_x": array((1, 2, 4)), "scratch": array(0)}
    results = Call(conv_backward().target, operands, results, attributes).run()
    np.testing.assert_array_equal(results["d_x"], steps([-40, -60]))


@pytest.mark.sanitize
@pytest.mark.parametrize("make", CALLS[:2])
def test_any_flags_and_first_steps_are_safe(make):
    rng, call = np.random.default_rng(0), make()
    for first in (-(2**31), -1, 2, 3, 2**31 - 1):
        call.operands["first_step"] = np.full((2, 1, 1), first, np.int32)
        call.operands["flags"] = rng.integers(256, size=(2, 3, 1), dtype=np.uint8)
        assert all(np.isfinite(x).all() for x in call.run().values())


def assert_refused(call, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call.run()


@pytest.mark.parametrize(
    ("make", "side", "name"),
    [
        (make, side, name)
        for make in CALLS
        for side in ("operands", "results")
        for name in getattr(make(), side)
    ],
)
def test_a_misshapen_or_mistyped_buffer_is_refused(make, side, name):
    good = getattr(make(), side)[name]
    resized = [(*good.shape[:axis], 7, *good.shape[axis + 1 :]) for axis in range(good.ndim)]
    bad = [array(shape, good.dtype) for shape in [(), (1, *good.shape), *resized]]
    for buffer in [*bad, array(good.shape, bool)]:
        call = make()
        getattr(call, side)[name] = buffer
        assert_refused(call, "must (have|come before|be floats)")


@pytest.mark.parametrize(
    ("make", "side", "name", "message"),
    [
        (conv_forward, "operands", "x", "`x` is missing"),
        (conv_forward, "operands", "w", "`w` is missing"),
        (conv_forward, "operands", "flags", "`first_step` is unexpected"),
        (conv_backward, "operands", "x", "`x` is missing"),
        (conv_backward, "operands", "d_output", "`d_output` is missing"),
        (potential_forward, "operands", "sigma", "`sigma` is missing"),
        (potential_forward, "results", "f_prime", "`f_prime` is missing"),
        (potential_backward, "results", "scratch", "`scratch` is missing"),
    ],
)
def test_a_missing_buffer_is_refused(make, side, name, message):
    call = make()
    del getattr(call, side)[name]
    assert_refused(call, message)


def test_sizes_past_the_limits_are_refused():
    call = conv_forward()
    call.operands["w"] = array((1, 1025, 4))
    assert_refused(call, "1 to 1024 taps, got 1025")
    call = potential_forward()
    call.operands["weight"] = array((1, 2, 4097))
    assert_refused(call, "1 to 4096 components, got 4097")


def test_a_wide_silu_needs_its_slopes():
    operands = {"x": steps([1]), "w": array((1, 33, 4)), "d_output": steps([1])}
    results = {"d_x": steps([1]), "scratch": array(0)}
    call = Call(conv_backward().target, operands, results, {"activation": "silu"})
    assert_refused(call, "`slopes` is missing")


@pytest.mark.parametrize(
    ("make", "attributes", "message"),
    [
        (conv_forward, {"activation": "relu"}, "activation must be identity or silu"),
        (conv_backward, {"newest_first": None}, "`newest_first` is missing"),
        (potential_forward, {"state_dtype": "float16"}, "state_dtype must be float32 or float64"),
        (potential_backward, {"reverse": True}, "`reverse` is unknown"),
    ],
)
def test_bad_attributes_are_refused(make, attributes, message):
    assert_refused(dataclasses.replace(make(), attributes=attributes), message)
