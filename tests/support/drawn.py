"""Hypothesis strategies that draw an op, its shape, its dtype and its options together."""

import math

import jax.numpy as jnp
import numpy as np
from hypothesis import note
from hypothesis import strategies as st

from mixtures import mixture
from problems import CELLS, EVERYTHING, MASKED_CELLS, REAL_DTYPES, TEXTURES, problem

MASKS = ("bool", "bool by step", "float", "float by channel", "scalar")
INT32 = np.iinfo(np.int32)
# The oracles are slow, so no call has many more products than this.
WORK = 400_000

implementations = st.sampled_from(["kernel", "kernel", "kernel", "xla"])
seeds = st.integers(0, 2**32 - 1)


def sizes(*limits):
    """First a limit and then a size, so that a limit's repeats set how often it is drawn."""
    return st.sampled_from(limits).flatmap(lambda most: st.integers(1, max(most, 1)))


@st.composite
def problems(draw, cells=tuple(CELLS), uses=EVERYTHING, needs=(), may_be_empty=False, **options):
    """`uses` names the operands that may be drawn, and `needs` those that must be."""
    cell = draw(st.sampled_from(cells))
    complex_dtypes = ("complex64", "complex128") if cell in ("linear", "constant") else ()
    taps = draw(sizes(4, 4, 8, 40, 140, 1024)) if cell.endswith("conv") else 1
    batch = tuple(draw(st.lists(sizes(3, 5, 5, 9), max_size=3)))
    room = WORK // (math.prod(batch) * taps)
    steps = draw(sizes(*(min(n, room) for n in (40, 9, 40, 300, 300, 300, 1000, 5000))))
    room //= steps
    channels = draw(sizes(*(min(n, room) for n in (40, 5, 40, 140, 1100))))
    if may_be_empty and draw(st.sampled_from([False] * 15 + [True])):
        shape = [*batch, steps, channels]
        shape[draw(st.integers(0, len(shape) - 1))] = 0
        batch, (steps, channels) = tuple(shape[:-2]), shape[-2:]
    options = {
        "dtype": draw(st.sampled_from(["float32", *REAL_DTYPES, *complex_dtypes * 2])),
        "mask": draw(st.sampled_from([None, *MASKS])) if cell in MASKED_CELLS else None,
        "uses": [name for name in uses if name in needs or draw(st.booleans())],
        "taps": taps,
        "seed": draw(seeds),
        "reverse": draw(st.booleans()),
        "time_major": draw(st.booleans()),
    } | options
    note(f"problem({cell!r}, {batch}, {steps}, {channels}, **{options})")
    case = problem(cell, batch, steps, channels, **options)
    if texture := draw(st.sampled_from([None, None, *TEXTURES])):
        note(f"with the texture {texture!r}")
        case.with_texture(texture)
    if draw(st.booleans()):
        _push_to_extremes(case.options, np.random.default_rng(options["seed"]))
        note("with its lengths and ids pushed to extremes")
        case.off_the_kink()
    return case


def _push_to_extremes(options, rng):
    """Lengths and ids that would be far out of bounds if anything took them for indices."""
    if "segment_ids" in options:
        extremes = np.int32([INT32.max, 0, INT32.max - 1, INT32.min])
        options["segment_ids"] = extremes[options["segment_ids"]]
    if "seq_lengths" in options:
        lengths = options["seq_lengths"]
        extremes = rng.choice(np.int32([INT32.min, -1, 2**16, INT32.max]), lengths.shape)
        options["seq_lengths"] = np.where(rng.random(lengths.shape) < 0.5, extremes, lengths)


@st.composite
def with_odd_operands(draw, cases):
    """The carry and a full gate may broadcast, parameters may have the data's dtype, and beside
    16-bit data any other operand of a recurrence may be weakly typed."""
    case = draw(cases)
    data = case.operands[case.data_name]
    for name, operand in case.operands.items():
        if name == "initial_carry" or (name, case.cell) == ("a", "linear"):
            axes = [slice(1 if draw(st.booleans()) else None) for _ in operand.shape]
            case.operands[name] = operand[tuple(axes)]
            if name == "a" and case.operands[name].shape != operand.shape:
                case.operands[name] *= 0.8  # A gate that stays above 1 would overflow.
        elif draw(st.booleans()):
            case.operands[name] = operand.astype(data.dtype)
    if data.itemsize == 2 and not case.cell.endswith("conv"):
        others = [name for name in case.operands if name != case.data_name]
        case.weak = tuple(name for name in others if draw(st.booleans()))
    for name in case.weak:  # with digits that the data's dtype lacks
        case.operands[name] = np.float32(case.operands[name]) * np.float32(0.9987)
    note({name: (x.shape, jnp.dtype(x.dtype).name) for name, x in case.operands.items()})
    note(f"weakly typed: {case.weak}")
    return case.off_the_kink()


def cuts(ids):
    """Where to cut rows with these ids: anywhere, or so that a row's chunk is all padding."""
    changes = np.flatnonzero(np.diff(ids < 0).reshape(math.prod(ids.shape[:-1]), -1).any(0)) + 1
    places = st.integers(0, ids.shape[-1]) | st.sampled_from([0, *changes.tolist(), ids.shape[-1]])
    return st.lists(places, min_size=1, max_size=3).map(sorted)


@st.composite
def mixtures(draw):
    components = draw(sizes(4, 40, 40, 140, 140, 4096))
    shape, room = [], WORK // (8 * components)
    for _ in range(draw(st.integers(1, 4))):
        shape.append(draw(sizes(*(min(n, room) for n in (3, 9, 9, 70, 600)))))
        room //= shape[-1]
    is_shared = {name: draw(st.booleans()) for name in ("mu", "sigma")}
    is_sorted, zeros = draw(st.booleans()), draw(st.sampled_from([0, 0, 0.3, 0.9]))
    width, spread = draw(st.sampled_from([0.02, 0.1, 0.5, 3])), draw(st.sampled_from([0.5, 4]))

    def weight(rng, size):
        kept = rng.random(size) >= zeros
        kept[np.arange(size[0]), rng.integers(size[1], size=size[0])] = True
        return kept * rng.uniform(0.01, 1, size)

    def mu(rng, size):
        means = rng.uniform(-1, 1, size[is_shared["mu"] :])
        return np.sort(means) if is_sorted else means

    options = {
        "channel_axis": draw(st.integers(-len(shape), len(shape) - 1)),
        "dtype": draw(st.sampled_from(["float32", *REAL_DTYPES])),
        "seed": draw(seeds),
    }
    note(f"{shape=}, {components=}, {options}, {is_shared=}, {is_sorted=}, {zeros=}, {width=}")
    return mixture(
        tuple(shape),
        components,
        x=lambda rng, _: rng.normal(0, spread, shape),
        weight=weight,
        mu=mu,
        sigma=lambda rng, size: width * rng.uniform(0.7, 1.4, size[: 2 - is_shared["sigma"]]),
        **options,
    )
