"""Drawn calls against the oracles and the three laws. `--examples` sets how many."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import drawn
import jax_ext
import oracle
from conditioning import assert_agrees
from problems import CELLS, Problem, resets

OPS = [*CELLS, "row_conv"]

_runs = itertools.count(1)


def takes(share):
    return settings(max_examples=math.ceil(share * settings().max_examples))


def forget_programs_now_and_then():
    """Each example compiles a program, and a process can map only so many."""
    if next(_runs) % 200 == 0:
        jax.clear_caches()


def run(case, implementation):
    forget_programs_now_and_then()
    return case.run_and_check_dtypes(implementation)


def by_row(case, array):
    """A view of a per-step array as `[..., T, D]`."""
    return np.moveaxis(array, 0, -2) if case.options["time_major"] else array


def segments(case):
    """Each step's id, `[..., T]`, which is -1 for padding of either kind."""
    shape = case.cotangents["output"].shape
    ids = oracle.Walk(case.options, shape).segment_ids()
    return np.maximum(by_row(case, ids)[..., 0], -1)


def spread_mask(case):
    """Gives any mask a value for each step, so that it can be cut."""
    if "zoneout_mask" in case.options:
        mask = jnp.asarray(case.options["zoneout_mask"])
        shape = case.cotangents["output"].shape
        case.options["zoneout_mask"] = np.broadcast_to(np.asarray(mask), shape).copy()


def poison(case, steps):
    """Fills those steps of every per-step float with NaN."""
    mask = case.options.get("zoneout_mask", np.bool_(True))
    masks = [] if mask.dtype == bool else [mask]
    for array in (*map(case.operands.get, case.per_step), case.cotangents["output"], *masks):
        by_row(case, array)[steps] = np.nan


def row_conv_as_a_causal_one(x, w, *, reverse, return_carry, **options):
    return jnp.zeros((), x.dtype), jax_ext.row_conv(x, w[::-1], **options)


@st.composite
def row_convs(draw):
    uses = ("seq_lengths", "segment_ids")
    case = draw(drawn.problems(["conv"], uses, may_be_empty=True, reverse=True))
    case.op = row_conv_as_a_causal_one
    case.cotangents["carry"] = np.zeros((), case.dtype)
    return case


@pytest.mark.parametrize("cell", OPS)
@takes(1 / 3 / len(OPS))
@given(st.data(), drawn.implementations)
def test_an_op_matches_its_oracle(cell, data, implementation):
    others = drawn.with_odd_operands(drawn.problems([cell], may_be_empty=True))
    case = data.draw(row_convs() if cell == "row_conv" else others)
    results = run(case, implementation)
    if cell == "row_conv":
        del results["carry"]
    # A gate that broadcasts, and a convolution's carry, are data whose gradients XLA sums.
    spread = {"linear": "a", "conv": "initial_carry", "silu_conv": "initial_carry"}.get(cell)
    assert_agrees(results, case, case.dtype, sums_of_rounded=[f"d_{spread}"])


@takes(1 / 6)
@given(drawn.mixtures(), drawn.implementations)
def test_the_potential_matches_its_oracle(case, implementation):
    forget_programs_now_and_then()
    results, expected = case.run(implementation), case.expected()
    assert np.isfinite(results["d_weight"][case.operands["weight"] == 0]).all()
    # Weight gradients that saturate, and float16 that overflows, have tests of their own.
    fitting = {
        name: x
        for name, x in results.items()
        if np.abs(expected[name]).max() < float(jnp.finfo(x.dtype).max) / 2
    }
    assert_agrees(fitting, case, case.operands["x"].dtype.name)


@takes(1 / 6)
@given(drawn.problems(needs=["segment_ids"]), drawn.implementations, st.data())
def test_packing(case, implementation, data):
    ids, order = segments(case), -1 if case.options["reverse"] else 1
    rows = [row for row in np.ndindex(ids.shape[:-1]) if (ids[row] >= 0).any()]
    assume(rows)
    row = data.draw(st.sampled_from(rows))
    runs = np.split(np.arange(ids.shape[-1]), np.flatnonzero(np.diff(ids[row])) + 1)
    runs = [steps for steps in runs if ids[row][steps[0]] >= 0][::order]
    index = data.draw(st.integers(0, len(runs) - 1))
    is_last = index == len(runs) - 1
    is_reset = "reset_carry" in case.options and case.options["reset_carry"][row]
    is_fed = index == 0 and "initial_carry" in case.operands and not is_reset

    def cut(array):
        return by_row(case, array)[row][runs[index]]

    spread_mask(case)
    operands = {k: cut(x) if k in case.per_step else x for k, x in case.operands.items()}
    start = operands.pop("initial_carry", None)
    options = {"reverse": case.options["reverse"]}
    if "zoneout_mask" in case.options:
        options["zoneout_mask"] = cut(case.options["zoneout_mask"])
    alone = Problem(
        case.cell,
        operands | ({"initial_carry": start[row]} if is_fed else {}),
        options,
        {
            "output": cut(case.cotangents["output"]),
            "carry": case.cotangents["carry"][row] * is_last,
        },
    )

    others = np.ones(ids.shape, bool)
    others[row][runs[index]] = False
    poison(case, others)
    packed = run(case, implementation)
    results = {k: cut(packed[k]) for k in ("output", *(f"d_{name}" for name in case.per_step))}
    results |= {"carry": packed["carry"][row]} if is_last else {}
    results |= {"d_initial_carry": packed["d_initial_carry"][row]} if is_fed else {}
    assert_agrees(results, alone, case.dtype)


@takes(1 / 6)
@given(
    st.sampled_from(["seq_lengths", "segment_ids"]).flatmap(
        lambda name: drawn.problems(needs=[name])
    ),
    drawn.implementations,
)
def test_padding(case, implementation):
    padding = segments(case) < 0
    assume(padding.any())
    spread_mask(case)
    clean = run(case, implementation)
    poison(case, padding)
    dirty = run(case, implementation)
    for name in clean:
        assert dirty[name].tobytes() == clean[name].tobytes(), name
    for name in ("output", *(f"d_{name}" for name in case.per_step)):
        assert not by_row(case, dirty[name])[padding].any(), name


def chunked(case, cuts):
    """The op, called on each chunk in turn as docs/sequences.md says."""
    ids, reverse, op = segments(case), case.options["reverse"], case.op
    *batch, steps = ids.shape
    axis, order = 0 if case.options["time_major"] else len(batch), -1 if reverse else 1

    def chunk_by_chunk(**arguments):
        carry, outputs = arguments.get("initial_carry"), []
        for start, stop in list(itertools.pairwise([0, *cuts, steps]))[::order]:
            chunk = {
                name: jax.lax.slice_in_dim(arguments[name], start, stop, axis=axis)
                for name in {*case.per_step, "zoneout_mask", "segment_ids"} & arguments.keys()
            }
            if "seq_lengths" in arguments:
                chunk["seq_lengths"] = jnp.maximum(arguments["seq_lengths"], 0) - start
            is_new = resets(ids.reshape(-1, steps), range(start, stop), reverse).reshape(batch)
            is_reset = False if outputs else arguments.get("reset_carry", False)
            chunk |= {"initial_carry": carry, "reset_carry": is_new | is_reset}
            carry, output = op(**arguments | chunk)
            outputs.append(output)
        return carry, jnp.concatenate(outputs[::order], axis)

    return chunk_by_chunk


@takes(1 / 6)
@given(drawn.problems(), drawn.implementations, st.data())
def test_chunking(case, implementation, data):
    spread_mask(case)
    in_chunks = dataclasses.replace(case)
    in_chunks.op = chunked(case, data.draw(drawn.cuts(segments(case))))
    # A convolution's carry is data, so its cotangent is rounded between chunks.
    rounded = ("d_x", "d_initial_carry") if case.cell.endswith("conv") else ()
    assert_agrees(run(in_chunks, implementation), case, case.dtype, rounded)
