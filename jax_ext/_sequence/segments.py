"""Segment ids for packed sequences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._sequence.steps import as_positions
from jax_ext._sharding.operands import sharded_like


def segment_ids_from_offsets(offsets: ArrayLike, total_length: int) -> Array:
    """Turns the offsets of packed sequences into `segment_ids`.

    Args:
        offsets: Integers `[N + 1]`: where each sequence starts, then where the last one ends. So
            they begin with 0, unless the row begins with padding. This is Paddle's LoD, or
            `cu_seqlens`. Sequences may be empty, and zeros may fill the array out. Any other
            decrease is an error, as is an offset past `total_length`. Traced offsets cannot raise
            one: each counts as the largest so far, and the row's end cuts a sequence short.
        total_length: The static number of steps in the packed row.

    Returns:
        int32 `[total_length]`: the index of each step's sequence, or -1 (padding) for a step before
        the first offset, or at or past the last.

    Example:
        >>> segment_ids_from_offsets([0, 2, 2, 5], 6).tolist()
        [0, 0, 2, 2, 2, -1]
    """
    total_length = checks.size("total_length", total_length)
    with jax.ensure_compile_time_eval():
        edges = checks.integer_array("offsets", offsets)
    if edges.ndim != 1 or edges.shape[0] == 0:
        raise ValueError(f"offsets must have shape [N + 1] for N sequences, got {edges.shape}")
    if not isinstance(edges, jax.core.Tracer):
        _check_known(np.asarray(edges), total_length)

    search = functools.partial(_search, total_length=total_length)
    return sharded_like(edges, [None], search, as_positions(edges))


def _check_known(offsets: np.ndarray, total_length: int) -> None:
    edges = np.trim_zeros(offsets, "b")
    if np.any(edges < 0) or np.any(edges[1:] < edges[:-1]):
        raise ValueError(f"offsets must not be negative or decrease, got {offsets}")
    if not jax.export.is_symbolic_dim(total_length) and int(offsets.max()) > total_length:
        raise ValueError(f"offsets must not pass total_length ({total_length}), got {offsets}")


def _search(offsets: Array, total_length: int) -> Array:
    edges = jax.lax.cummax(offsets)
    steps = jnp.arange(total_length, dtype=edges.dtype)
    ids = jnp.searchsorted(edges, steps, side="right").astype(jnp.int32) - 1
    return jnp.where(steps < edges[-1], ids, -1)
