"""What users would run their own cells on. Each yields its settings, of which the best counts."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cases.user_cases import COPIES, UserCase
from harness import timing
from harness.case import Case
from harness.contender import Contender, Peers, of_jax
from peers.scan_peers import UNROLLS

Entries = tuple[Array, ...]
"""Of the affine map of two states: its matrix by rows, then its offset."""


def lax_scan(case: Case) -> Iterator[Contender]:
    """On time-major data."""
    assert isinstance(case, UserCase)

    def swap(arrays: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, case.time_axis) if x.ndim == 3 else x, arrays)

    for unroll in UNROLLS[jax.default_backend()]:
        op = case.with_scan(functools.partial(lax.scan, unroll=unroll))
        is_loop = case.sizes[1] > unroll
        clock = timing.wall_time if is_loop else timing.device_time
        yield of_jax(op, clock=clock, prepare=swap, restore=swap)


def _composed(early: Entries, late: Entries) -> Entries:
    (a, b, c, d, u, v), (e, f, g, h, x, y) = early, late
    matrix = e * a + f * c, e * b + f * d, g * a + h * c, g * b + h * d
    return *matrix, e * u + f * v + x, g * u + h * v + y


def associative_scan(case: Case) -> Iterator[Contender]:
    """The 2 × 2 maps are written out by hand, entry by entry, which XLA fuses best."""
    assert isinstance(case, UserCase)
    axis = case.time_axis

    def states(matrix: Entries, offset: Entries) -> Entries:
        shape = [size if other != 1 - axis else 1 for other, size in enumerate(case.shape)]
        entries = *(jnp.broadcast_to(each, shape) for each in matrix), *offset
        return lax.associative_scan(_composed, entries, axis=axis)[4:]

    def biquad(b0: Array, b1: Array, b2: Array, a1: Array, a2: Array, x: Array) -> Array:
        offset = (b1 - a1 * b0)[None] * x, (b2 - a2 * b0)[None] * x
        first, _ = states((-a1, jnp.ones_like(a1), -a2, jnp.zeros_like(a1)), offset)
        delay = [(1, -1, 0) if other == axis else (0, 0, 0) for other in range(3)]
        return b0[None] * x + lax.pad(first, 0.0, delay)

    def linoss(dt: Array, stiffness: Array, x: Array) -> Array:
        matrix = jnp.ones_like(dt), -dt * stiffness, dt, 1 - dt * dt * stiffness
        return states(matrix, (dt[None] * x, (dt * dt)[None] * x))[1]

    ops: dict[str, Callable[..., Array]] = {"biquad": biquad, "linoss": linoss}
    yield of_jax(ops[case.cell_name])


def peers_of(case: Case) -> Peers:
    assert isinstance(case, UserCase)
    if case.cell_name in COPIES:
        return {}
    is_long = case.sizes[1] > 10_000 and case.cell_name != "lif"
    return {"associative_scan": associative_scan} if is_long else {"lax.scan": lax_scan}
