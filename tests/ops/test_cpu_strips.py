"""The CPU kernels' cuts: several rows in a strip, and several steps in a tile."""

import pytest

from problems import EVERYTHING, MASKED_CELLS, problem

MASKS = ["bool", "bool by step", "float", "float by channel"]


@pytest.mark.pairwise
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("uses", [(), ("bias", "initial_carry"), EVERYTHING])
@pytest.mark.parametrize(
    ("batch", "steps", "channels"),
    [((2, 601), 1, 1), ((3, 70, 1), 5, 9), ((700,), 2, 100), ((2, 3), 150, 1), ((2,), 150, 13)],
)
@pytest.mark.parametrize("cell", ["tanh", "linear", "fo_pool", "sru", "rg_lru", "silu_conv"])
def test_short_or_narrow_rows(cell, batch, steps, channels, uses, reverse, time_major, dtype):
    options = {"reverse": reverse, "time_major": time_major, "dtype": dtype}
    if cell in MASKED_CELLS:
        options["mask"] = MASKS[(steps + reverse + 2 * time_major) % 4]
    problem(cell, batch, steps, channels, uses=uses, **options).check("kernel")
