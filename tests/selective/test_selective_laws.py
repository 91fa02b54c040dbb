"""Padding, packing and chunking change nothing, and bad arguments are refused."""

import numpy as np
import pytest

import jax_ext
import selective
from problems import CHUNKED_IDS, assert_close, resets
from selective import OPTIONAL, PER_STEP, draw

every_direction = pytest.mark.parametrize("reverse", [False, True])


def run(arrays, **static):
    return selective.ours(**arrays, delta_softplus=True, **static)


def steps_of(arrays, steps):
    return {n: x[:, steps] if n in (*PER_STEP, "segment_ids") else x for n, x in arrays.items()}


@every_direction
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_padding_holds_reaches_nothing(poison, reverse, implementation):
    arrays = draw((4,), 300, 35, 6) | {"segment_ids": np.repeat(CHUNKED_IDS, 25, 1)}
    clean = selective.run(arrays, reverse=reverse, implementation=implementation)
    is_padding = arrays["segment_ids"] < 0
    for name in PER_STEP:
        arrays[name][is_padding] = poison
    clean["carry"] = clean["carry"].copy()
    arrays["initial_carry"][3] = clean["carry"][3] = poison  # That row has no valid step.
    poisoned = selective.run(arrays, reverse=reverse, implementation=implementation)
    for name, result in clean.items():
        np.testing.assert_array_equal(poisoned[name], result, name)
    assert not any(clean[name][is_padding].any() for name in ("output", "d_x", "d_b", "d_z"))


@every_direction
def test_a_packed_segment_is_as_it_would_be_alone(reverse, implementation):
    """Even beside one that is all NaN."""
    arrays, own = draw((1,), 500, 35, 6, ["d", "z"]), slice(203, 411)
    alone = run(steps_of(arrays, own), reverse=reverse, implementation=implementation)[1]
    ids = np.zeros((1, 500), np.int32)
    ids[:, own] = 1
    for name in PER_STEP:
        arrays[name][ids == 0] = np.nan
    arrays["segment_ids"] = ids
    packed = selective.run(arrays, reverse=reverse, implementation=implementation)
    assert_close(packed["output"][:, own], alone, 1e-6)
    assert all(np.isfinite(packed[f"d_{name}"][:, own]).all() for name in PER_STEP)


@every_direction
@pytest.mark.parametrize("size", [1, 4, 6])
def test_chunks_give_what_one_call_does(size, reverse, implementation):
    arrays = draw((4,), 12, 6, 5, OPTIONAL, groups=(2,)) | {"segment_ids": CHUNKED_IDS}
    static = {"reverse": reverse, "implementation": implementation}
    whole_carry, whole = run(arrays, **static)
    carry, starts = arrays["initial_carry"], range(0, 12, size)
    for start in reversed(starts) if reverse else starts:
        steps = np.arange(start, start + size)
        options = {"initial_carry": carry, "reset_carry": resets(CHUNKED_IDS, steps, reverse)}
        carry, y = run(steps_of(arrays, steps) | options, **static)
        assert_close(y, whole[:, steps], 1e-6)
    assert_close(carry, whole_carry, 1e-6)


@pytest.mark.parametrize("shape", [(), (5,), (6, 1), (6, 5), (2, 1, 5)], ids=str)
def test_the_carry_broadcasts(shape, implementation):
    arrays, carry = draw((2,), 3, 6, 5), np.random.default_rng(0).random(shape, np.float32)
    results = (
        run(arrays | {"initial_carry": each}, implementation=implementation, time_major=True)
        for each in (carry, np.broadcast_to(carry, (2, 6, 5)))
    )
    for pair in zip(*results, strict=True):
        assert_close(*pair, 1e-6)


REFUSED = [
    ({"x": np.ones(6)}, ValueError, r"x must have shape \[..., T, D\]"),
    ({"x": np.ones((2, 3, 6), complex)}, TypeError, "x must have dtype"),
    ({"delta": np.ones((2, 6, 3))}, ValueError, r"delta must have shape \(2, 3, 6\)"),
    ({"z": np.ones(6)}, ValueError, "z must have shape"),
    ({"a": np.ones((5, 6))}, ValueError, r"a must have shape \[D, N\].*D is 6.*come last"),
    ({"a": np.ones((6, 5), complex)}, TypeError, "a must have dtype"),
    ({"a": np.ones((6, 257))}, ValueError, "1 to 256 states"),
    ({"a": np.ones((6, 0))}, ValueError, "1 to 256 states"),
    ({"b": np.ones((2, 5, 3))}, ValueError, r"b must have shape \(2, 3, 5\)"),
    ({"b": np.ones((6, 5))}, ValueError, "b must have shape"),
    ({"c": np.ones((2, 3, 4, 5))}, ValueError, "c has 4 groups, which must divide 6 channels"),
    ({"c": np.ones((2, 3, 0, 5))}, ValueError, "c has 0 groups"),
    ({"c": None}, TypeError, "c must be"),
    ({"d": np.ones((1, 6))}, ValueError, r"d must have shape \(6,\)"),
    ({"delta_bias": 0.5}, ValueError, "delta_bias must have shape"),
    ({"delta_softplus": 1}, TypeError, "delta_softplus must be a static bool"),
    ({"initial_carry": np.ones((2, 5, 6))}, ValueError, r"broadcast to \(2, 6, 5\)"),
    ({"seq_lengths": np.ones(3, int)}, ValueError, "seq_lengths must have shape"),
    ({"implementation": "cuda"}, ValueError, "implementation must be one of"),
    ({"D": np.ones(6)}, TypeError, "unexpected keyword argument 'D'"),
]


@pytest.mark.parametrize(("change", "error", "message"), REFUSED)
def test_a_bad_argument_is_named(change, error, message):
    with pytest.raises(error, match=message):
        jax_ext.selective_scan(**draw((2,), 3, 6, 5) | change)
