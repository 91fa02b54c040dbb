import jax
import numpy as np
import pytest

from jax_ext import segment_ids_from_offsets


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("offsets", "ids"),
    [
        ([0, 2, 2, 5], [0, 0, 2, 2, 2]),
        ([0, 2, 5], [0, 0, 1, 1, 1, -1, -1, -1]),
        ([0, 0, 0, 1, 1], [2, -1]),
        ([1, 3], [-1, 0, 0, -1]),
        ([0, 3, 7, 0, 0], [0, 0, 0, 1, 1, 1, 1, -1]),
        ([0, 1, 0, 0, 0, 0, 0], [0, -1]),
        ([0], [-1, -1]),
        ([0, 0], []),
        (np.int8([0, 100]), [0] * 100 + [-1] * 200),
    ],
)
def test_ids(offsets, ids, traced):
    function = segment_ids_from_offsets
    result = (jax.jit(function, static_argnums=1) if traced else function)(offsets, len(ids))
    assert result.dtype == np.int32
    assert result.tolist() == ids


@pytest.mark.parametrize(
    ("offsets", "total_length", "error", "message"),
    [
        ([0, 3, 2], 3, ValueError, r"offsets must not be negative or decrease, got \[0 3 2\]"),
        ([0, 3, 0, 3], 3, ValueError, "offsets must not be negative or decrease"),
        ([0, 2, 9], 3, ValueError, r"offsets must not pass total_length \(3\), got \[0 2 9\]"),
        ([-1, 2], 3, ValueError, "offsets must not be negative"),
        ([[0, 2]], 3, ValueError, r"offsets must have shape .* got \(1, 2\)"),
        (np.int32([]), 3, ValueError, r"offsets must have shape .* got \(0,\)"),
        ([0.0, 2.0], 3, TypeError, "offsets must have an integer dtype, got float32"),
        ([0, 2], -1, ValueError, "total_length must be at least 0, got -1"),
        ([0, 2], 2.0, TypeError, "total_length must be a static integer, got 2.0"),
    ],
)
def test_bad_arguments(offsets, total_length, error, message):
    with pytest.raises(error, match=message):
        jax.jit(lambda: segment_ids_from_offsets(offsets, total_length))()


@pytest.mark.parametrize(
    ("offsets", "ids"),
    [
        ([0, 2, 9], [0, 0, 1]),
        (np.uint32([0, 1, 2**32 - 1]), [0, 1, 1]),
        ([0, 2, -1, -1], [0, 0, -1]),
        ([0, 2, 1, 3], [0, 0, 2]),
    ],
)
def test_a_traced_offset_counts_as_the_largest_so_far(offsets, ids):
    assert jax.jit(segment_ids_from_offsets, static_argnums=1)(offsets, 3).tolist() == ids
