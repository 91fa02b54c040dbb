"""The FFI targets and the C ABI, called directly as docs/ffi.md describes them.

Exported programs hold calls like these, so they must keep working unchanged.
"""

import math
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from ffi_calls import (
    STATES,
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
    steps,
)


@pytest.mark.parametrize("make", [program_forward, program_backward])
def test_an_initial_carry_that_is_left_out_is_zero(make):
    given, left_out = make(), make()
    given.operands["initial_carry0"][...] = 0
    del left_out.operands["initial_carry0"]
    np.testing.assert_equal(left_out.run(), given.run())


def test_version_1_forward():
    results = scan_forward().run()
    np.testing.assert_array_equal(results["output"], STATES)
    np.testing.assert_array_equal(results["states"], STATES)
    np.testing.assert_array_equal(results["final_carry"], STATES[:, 2:])


@pytest.mark.parametrize("scratch", [16, 100])
def test_version_1_backward(scratch):
    call = scan_backward()
    call.results["scratch"] = array(scratch)
    first_channel = {name: value[..., 0].tolist() for name, value in call.run().items()}
    assert first_channel["d_x"] == [[1.5, 1, 2], [0, 2, 2]]
    assert first_channel["d_u"] == [[26]]
    assert first_channel["d_bias"] == [[8.5]]
    assert first_channel["d_initial_carry"] == [[0.75], [1]]


@pytest.mark.parametrize(
    ("cell", "operands", "output"),
    [
        ("indrnn_tanh", {"x": [0, 20], "u": [0]}, [0, 1]),
        ("linear_scan", {"a": [9, 2], "b": [3, 1]}, [3, 7]),
        ("constant_scan", {"a": [2], "b": [3, 1]}, [3, 7]),
        ("forget_mult", {"x": [4, 2], "f": [0.5, 0.25]}, [2, 2]),
        ("qrnn_f_pool", {"gates": [[20, 0], [20, 0]]}, [0.5, 0.75]),
        ("qrnn_fo_pool", {"gates": [[20, 0, 0], [20, 0, 0]]}, [0.25, 0.375]),
        ("min_gru", {"gates": [[4, 0], [4, 0]]}, [2, 3]),
        ("min_gru_positive", {"gates": [[3.5, 0], [-99, 0]]}, [2, 1]),
        (
            "rg_lru",
            {"x": [4, 0], "gates": [[0, 0], [0, 0]], "rate": [np.log(4)]},
            [3**0.5, 0.75**0.5],
        ),
        ("sru_tanh", {"gates": [[40, 0, 0], [40, 0, 0]], "skip": [1, 3]}, [1, 2]),
        ("sru_identity", {"gates": [[4, 0, 0]] * 2, "skip": [1, 1], "v_f": [20]}, [1.5, 1.5]),
        ("sru_identity", {"gates": [[4, 0, 0]] * 2, "skip": [1, 1], "v_r": [20]}, [1.5, 3]),
        ("sru_identity", {"gates": [[4, 0, 0]] * 2, "skip": [1, 1], "bias_f": [-40]}, [2.5, 2.5]),
        ("sru_identity", {"gates": [[4, 0, 0]] * 2, "skip": [1, 1], "bias_r": [40]}, [2, 3]),
    ],
)
def test_version_1_cells(cell, operands, output):
    operands = {name: np.float32(x).reshape(1, len(x), -1) for name, x in operands.items()}
    results = {"output": array((1, 2, 1)), "scratch": array(0)}
    call = Call("jax_ext_scan_forward_v1", operands, results, {"cell": cell})
    np.testing.assert_allclose(call.run()["output"].ravel(), output, rtol=1e-6)


def test_version_1_complex_scan():
    call = complex_scan("linear_scan", "complex64", "complex64")
    call.operands["a"] = 1j * call.operands["a"]
    assert call.run()["output"].ravel().tolist() == [1, 1 + 1j]


def test_long_sequences_run_without_scratch():
    ones = array((1, 5000, 2))
    call = Call(
        "jax_ext_scan_forward_v1",
        {"a": ones, "b": ones},
        {"output": ones, "scratch": array(0)},
        {"cell": "linear_scan"},
    )
    np.testing.assert_array_equal(call.run()["output"], ones.cumsum(1))


def test_flags_that_continue_from_before_the_first_step_start_from_the_carry():
    for make in (scan_forward, scan_backward):
        call = make()
        call.operands["flags"] = np.uint8([[1, 1, 2], [0, 3, 1]])[..., None]
        for name, value in call.run().items():
            np.testing.assert_array_equal(value, make().run()[name], err_msg=name)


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
@pytest.mark.parametrize("make", [conv_forward, conv_backward])
def test_any_flags_and_first_steps_are_safe(make):
    rng, call = np.random.default_rng(0), make()
    for first in (-(2**31), -1, 2, 3, 2**31 - 1):
        call.operands["first_step"] = np.full((2, 1, 1), first, np.int32)
        call.operands["flags"] = rng.integers(256, size=(2, 3, 1), dtype=np.uint8)
        assert all(np.isfinite(x).all() for x in call.run().values())


@pytest.mark.parametrize("make", [scan_forward, scan_backward, conv_forward, conv_backward])
def test_only_two_bits_of_a_flag_count(make):
    call = make()
    call.operands["flags"] = np.uint8([[3, 2, 0], [0, 3, 1]])[..., None]
    expected = call.run()
    call.operands["flags"] |= 0xF4
    np.testing.assert_equal(call.run(), expected)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("make", [scan_forward, scan_backward, conv_forward, conv_backward])
def test_a_call_may_have_no_rows_or_no_channels(make, axis):
    call = make()
    for buffers in (call.operands, call.results):
        for name, x in buffers.items():
            if name != "scratch" and x.shape[axis] > 1:
                buffers[name] = x.take([], axis)
    assert not any(result.any() for result in call.run().values())


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
def test_our_structs_match_xlas_header():
    example = ["cargo", "run", "--quiet", "--locked", "-p", "xla-ffi", "--example", "assumptions"]
    source = subprocess.check_output(example, text=True, cwd=Path(__file__).parent)
    command = ["cc", "-fsyntax-only", "-xc", f"-I{jax.ffi.include_dir()}", "-"]
    compiler = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert "offsetof" in source
    assert compiler.returncode == 0, compiler.stderr
