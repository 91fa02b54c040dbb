"""Seeded shapes of every size, on none of which plain JAX may be faster."""

import math
import random
from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cases.conv_cases import ConvCase
from cases.potential_cases import PotentialCase
from cases.scan_cases import OPS, ScanCase
from cases.selective_cases import SelectiveCase
from cases.user_cases import TARGETS, UserCase
from harness import timing
from harness.case import Case, Row, name_of
from harness.contender import Contender, Peers, of_jax
from peers import conv_peers, potential_peers, scan_peers, selective_peers, user_peers

FILTER, SELECTIVE = "causal_conv", "selective_scan"
BUILT_INS = [*OPS, FILTER]
OTHERS = [*(f"scan_{cell}" for cell in TARGETS), SELECTIVE]
LIMITS = (4096, 131072, 8192)
CORNERS = [(1, 131072, 1), (1, 131072, 256), (4096, 2, 4096), (4096, 4096, 1), (1, 4096, 8192)]
DECODING = [(1, 1, 1024), (8, 1, 2560), (256, 1, 1003), (4096, 1, 8192)]
NARROW = [(1, 100_000, 1), (1, 20_000, 4), (2, 10_000, 4), (64, 2000, 1)]
SHORT = [(8, 4, 16), (2048, 3, 2)]


class Platform(NamedTuple):
    draws: int
    most_elements: int
    allowance: float
    noise_us: float
    """A row is behind only if it is slower by more than both."""


PLATFORMS = {"gpu": Platform(60, 2**25, 1.05, 0.5), "cpu": Platform(30, 2**21, 1.2, 0)}


class Swept(Case):
    @property
    def name(self) -> str:
        return f"sweep/{super().name}"

    @property
    def baseline(self) -> None:
        return None

    @property
    def implementation(self) -> str | None:
        """The default, but for decoding, where that is the peer itself."""
        return "kernel" if self.option == "carry" else None

    def verdict(self, row: Row) -> Row:
        """Against the peer that does best on its own clock. Decoding counts the forward pass."""
        key = "forward_us" if self.option == "carry" else "both_us"
        pairs = [
            (row["wall_us" if x["wall_clock"] else key], x[key]) for x in row["peers"].values()
        ]
        if not pairs:
            return {}
        speed_up = min(theirs / ours for ours, theirs in pairs)
        *_, allowance, noise = PLATFORMS[jax.default_backend()]
        met = all(ours <= max(allowance * theirs, theirs + noise) for ours, theirs in pairs)
        return {"speed_up": speed_up, "target": f"{speed_up:.2f} of 1× plain JAX", "met": met}


class SweptScan(Swept, ScanCase):
    pass


class SweptConv(Swept, ConvCase):
    pass


class SweptUser(Swept, UserCase):
    pass


class SweptSelective(Swept, SelectiveCase):
    pass


class SweptPotential(Swept, PotentialCase):
    pass


def _shapes(seed: int, most_elements: int) -> Iterator[tuple[int, ...]]:
    """Uniform in their logarithms. Half of the sizes are powers of two."""
    draw = random.Random(seed)

    def size(limit: int) -> int:
        power = draw.uniform(0, math.log2(limit))
        return round(2 ** (round(power) if draw.random() < 0.5 else power))

    while True:
        shape = tuple(map(size, LIMITS))
        if math.prod(shape) <= most_elements:
            yield shape


def _case(op: str, shape: tuple[int, ...], option: str = "", dtype: str = "float32") -> Case:
    """Convolutions and the selective scan take no option."""
    name = name_of(shape)
    if op == FILTER:
        return SweptConv(op, name, option="W=4")
    if op == SELECTIVE:
        return SweptSelective(op, name)
    if op in OTHERS:
        return SweptUser(op, name, dtype, option)
    return SweptScan(op, name, "complex64" if op == "complex_scan" else dtype, option)


def _drawn(ops: list[str], count: int, option: str, seed: int, most: int) -> Iterator[Case]:
    for op, shape in zip(islice(cycle(ops), count), _shapes(seed, most), strict=False):
        yield _case(op, shape, option)


def all_cases(platform: str) -> list[Case]:
    draws, most, *_ = PLATFORMS[platform]
    samples = ("indrnn_tanh", "linear_scan", "rg_lru", "scan_lif", "scan_wkv", SELECTIVE, FILTER)
    cases = [
        *_drawn(BUILT_INS, draws, "", 0, most),
        *_drawn(list(OPS), 9, "time_major", 1, most),
        # The selective scan's peers hold every state.
        *_drawn(OTHERS, 10, "", 2, most // 16),
        *_drawn(OTHERS, 10, "time_major", 3, most // 16),
        *(_case(op, shape, "time_major") for op in samples for shape in NARROW + SHORT),
        _case("linear_scan", (1024, 128, 1), "time_major+segments"),
        _case("linear_scan", (20_000, 2, 2), "lengths"),
        _case("indrnn_tanh", (32, 784, 128), dtype="float64"),
        _case(FILTER, (1, 1, 1536)),
        SweptPotential("potential_broad", "1x48x1x1"),
        *(_case("linear_scan", shape) for shape in CORNERS),
        *(_case(op, x, "carry") for op in ("indrnn_relu", "qrnn_pool", "rg_lru") for x in DECODING),
    ]
    return [case for case in cases if math.prod(case.sizes) <= 2 * most]


def _one_step(case: Case) -> Iterator[Contender]:
    """XLA drops a loop of one step, and fuses what is left."""

    def step(*operands: Array, **options: Array) -> tuple[Array, Array]:
        carry, output = case.function("xla")(*operands, **options)
        # Results that are equal would come from a memcpy, which is slower and escapes the profiler.
        return carry + lax.optimization_barrier(jnp.zeros((), carry.dtype)), output

    yield of_jax(step)


def _our_loop(case: Case) -> Iterator[Contender]:
    """`implementation="xla"`, for the options that no peer has."""
    yield of_jax(case.function("xla"), clock=timing.wall_time)


def peers_of(case: Case) -> Peers:
    if case.option == "carry":
        return {"one step": _one_step}
    if case.has("segments") or case.has("lengths"):
        return {"our loop": _our_loop}
    if isinstance(case, ConvCase):
        return {"shifted adds": conv_peers.shifted_adds}
    if isinstance(case, PotentialCase):
        return {"K as an axis": potential_peers.components_as_an_axis}
    if isinstance(case, SelectiveCase):
        return selective_peers.IN_JAX
    if isinstance(case, UserCase):
        return {"lax.scan": user_peers.lax_scan}
    return scan_peers.in_plain_jax(case)
