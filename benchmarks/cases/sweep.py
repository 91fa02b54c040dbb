"""Seeded shapes of every size, on none of which plain JAX may be faster."""

import math
import random
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array, lax

from cases.conv_cases import ConvCase
from cases.scan_cases import OPS, ScanCase
from harness.case import Case, Row
from harness.contender import Contender, Peers, of_jax
from peers import conv_peers, scan_peers

DRAWS = 60
LIMITS = (4096, 131072, 8192)
MOST_ELEMENTS = 2**25
CORNERS = [(1, 131072, 1), (1, 131072, 256), (4096, 2, 4096), (4096, 4096, 1), (1, 4096, 8192)]
DECODING = [(1, 1, 1024), (8, 1, 2560), (256, 1, 1003), (4096, 1, 8192)]
FILTER = "causal_conv"
# A row is behind only if it is slower by more than both.
NOISE, NOISE_US = 1.05, 0.5


class Swept(Case):
    @property
    def name(self) -> str:
        return f"sweep/{super().name}"

    def verdict(self, row: Row) -> Row:
        """Against the peer that does best on its own clock. Decoding counts the forward pass."""
        key = "forward_us" if self.option == "carry" else "both_us"
        pairs = [
            (row["wall_us" if x["wall_clock"] else key], x[key]) for x in row["peers"].values()
        ]
        if not pairs:
            return {}
        speed_up = min(theirs / ours for ours, theirs in pairs)
        met = all(ours <= max(NOISE * theirs, theirs + NOISE_US) for ours, theirs in pairs)
        return {"speed_up": speed_up, "target": f"{speed_up:.2f} of 1× plain JAX", "met": met}


class SweptScan(Swept, ScanCase):
    pass


class SweptConv(Swept, ConvCase):
    pass


def _shapes() -> Iterator[tuple[int, ...]]:
    """Uniform in their logarithms. Half of the sizes are powers of two."""
    draw = random.Random(0)

    def size(limit: int) -> int:
        power = draw.uniform(0, math.log2(limit))
        return round(2 ** (round(power) if draw.random() < 0.5 else power))

    while True:
        shape = tuple(map(size, LIMITS))
        if math.prod(shape) <= MOST_ELEMENTS:
            yield shape


def _case(op: str, shape: tuple[int, ...], option: str = "") -> Case:
    name = "x".join(map(str, shape))
    if op == FILTER:
        return SweptConv(op, name, option="W=4")
    return SweptScan(op, name, "complex64" if op == "complex_scan" else "float32", option)


def all_cases(platform: str) -> list[Case]:
    if platform == "cpu":
        return []
    ops, shapes = [*OPS, FILTER], _shapes()
    return [
        *(_case(ops[index % len(ops)], next(shapes)) for index in range(DRAWS)),
        *(_case("linear_scan", shape) for shape in CORNERS),
        *(_case(op, x, "carry") for op in ("indrnn_relu", "qrnn_pool", "rg_lru") for x in DECODING),
    ]


def _one_step(case: Case) -> Iterator[Contender]:
    """XLA drops a loop of one step, and fuses what is left."""

    def step(*operands: Array, **options: Array) -> tuple[Array, Array]:
        carry, output = case.function("xla")(*operands, **options)
        # Results that are equal would come from a memcpy, which is slower and escapes the profiler.
        return carry + lax.optimization_barrier(jnp.zeros((), carry.dtype)), output

    yield of_jax(step)


def peers_of(case: Case) -> Peers:
    if case.op == FILTER:
        return {"shifted adds": conv_peers.shifted_adds}
    if case.option == "carry":
        return {"one step": _one_step}
    return {name: x for name, x in scan_peers.peers_of(case).items() if name in scan_peers.IN_JAX}
