"""Each GPU scan engine, at shapes that leave its tiles ragged. On a CPU, these are just shapes."""

import numpy as np
import pytest

from problems import EVERYTHING, assert_close, problem

# Rows, steps and channels, by the tiling that they get on an H100.
SHAPES = {
    "solo": (130, 37, 1031),
    "solo, short and stacked": (9, 5, 35),
    "solo, one narrow stack": (3, 2, 5),
    "parallel, 4 warps": (17, 150, 1031),
    "parallel, 16 warps": (3, 600, 715),
    "parallel, folded for more blocks": (3, 1000, 70),
    "split": (1, 4500, 38),
    "parallel, folded": (5, 1100, 1),
    "parallel, half folded": (70, 150, 3),
    "split, folded": (2, 9000, 3),
    "solo, wide": (67, 35, 1028),
    "solo, wide and stacked": (67, 5, 1028),
    "stacked, or in 16 bits parallel or serial": (67, 19, 1028),
    "parallel, wide": (17, 150, 1028),
    # Where no warp straddles two rows, its lanes share the work of loading flags.
    "solo, whole warps": (67, 35, 1024),
    "stacked, whole warps": (9, 5, 64),
    "parallel, whole warps": (3, 600, 704),
    "folded, whole warps": (3, 1000, 64),
    "split, whole warps": (1, 4500, 64),
}
every_tiling = pytest.mark.parametrize("tiling", SHAPES)


def problem_for(tiling, cell, **options):
    rows, steps, channels = SHAPES[tiling]
    return problem(cell, (rows,), steps, channels, **options)


@pytest.mark.sanitize
@every_tiling
@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("relu", {"mask": "bool", "reverse": True}),
        ("rg_lru", {"dtype": "bfloat16"}),
        ("sru", {}),
    ],
)
def test_every_option_at_once(tiling, cell, options):
    problem_for(tiling, cell, uses=EVERYTHING, **options).check("kernel")


@pytest.mark.sanitize
@every_tiling
def test_a_nan_makes_tiles_take_turns(tiling):
    case = problem_for(tiling, "fo_pool", uses=("initial_carry", "segment_ids"))
    middle = SHAPES[tiling][1] // 2
    case.options["segment_ids"][0, middle] = 0
    case.operands["gates"][0, middle, 0] = np.nan
    results, expected = case.run("kernel"), case.expected()
    for name in ("output", "carry"):
        assert_close(results[name], expected[name], 1e-5, name)


@every_tiling
def test_a_steep_gate_keeps_its_fixed_point(tiling):
    case = problem_for(tiling, "constant", uses=("initial_carry",))
    for name, value in {"a": 3, "b": -2, "initial_carry": 1}.items():
        case.operands[name][...] = value
    case.cotangents["output"][...], case.cotangents["carry"][...] = -2, 3
    results = case.run("kernel")
    for name, value in {"output": 1, "carry": 1, "d_b": 1, "d_initial_carry": 3}.items():
        np.testing.assert_array_equal(results[name], value, err_msg=name)


@every_tiling
@pytest.mark.parametrize("uses", [(), ("seq_lengths",), ("initial_carry", "segment_ids")])
@pytest.mark.parametrize(("cell", "gate", "drive"), [("relu", "u", "x"), ("constant", "a", "b")])
def test_a_state_that_grows_slowly_is_remembered(tiling, uses, cell, gate, drive):
    """Such slopes overflow the ends of ReLU's maps, and yet are tame."""
    _, steps, channels = SHAPES[tiling]
    case = problem_for(tiling, cell, uses=uses)
    case.operands[gate][...] = 2 ** (np.linspace(1, 0.1, channels) / steps)
    # Positive, which keeps clear of ReLU's kink, except at one step that wipes the state.
    for name in {drive, "initial_carry"} & case.operands.keys():
        case.operands[name] = np.abs(case.operands[name]) + 0.1
    case.operands[drive][0, steps // 3, 1::2] = -10 * steps
    case.check("kernel")


@pytest.mark.parametrize("channels", [2, 40])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_constant_gates_rounding_does_not_add_up(dtype, channels):
    case = problem("constant", (), 40_000, channels, dtype=dtype)
    case.operands["a"] *= np.linspace(0.9999, 0.99999, channels) / np.abs(case.operands["a"])
    case.check("kernel")
