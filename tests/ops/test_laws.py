"""The three laws of docs/sequences.md, for values and gradients."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import (
    CHUNKED_IDS,
    EVERYTHING,
    MASKED_CELLS,
    assert_results_close,
    assert_trees_close,
    cells_and,
    problem,
    resets,
    with_bare_carry,
)

pytestmark = pytest.mark.parametrize("reverse", [False, True])


def call(case, operands, implementation, steps=slice(None), **options):
    """Runs the op on some of its steps."""
    arguments = operands | case.options | options
    for name in {*case.per_step, "zoneout_mask"} & arguments.keys():
        arguments[name] = arguments[name][..., steps, :]
    if "segment_ids" in arguments:
        arguments["segment_ids"] = arguments["segment_ids"][..., steps]
    return case.op(**arguments, return_carry=True, implementation=implementation)


def assert_same_results_and_gradients(case, *functions):
    def run(function):
        results, pull_back = jax.vjp(lambda x: with_bare_carry(function(x)), case.operands)
        return results, pull_back((case.cotangents["carry"], case.cotangents["output"]))

    assert_trees_close(*(jax.jit(run, static_argnums=0)(function) for function in functions))


@pytest.mark.pairwise
def test_packing(implementation, cell, reverse):
    edges, order = [0, 1, 17, 50, 1500], -1 if reverse else 1
    case = problem(cell, (), 1500, 5, uses=("bias", "initial_carry"), reverse=reverse)
    ids = jax_ext.segment_ids_from_offsets(edges, 1500)

    def alone(operands):
        outputs = []
        for span in list(itertools.pairwise(edges))[::order]:
            carry, output = call(case, operands, implementation, slice(*span))
            outputs.append(output)
            operands = operands | {"initial_carry": None}
        return carry, jnp.concatenate(outputs[::order])

    def packed(operands):
        return call(case, operands, implementation, segment_ids=ids)

    assert_same_results_and_gradients(case, packed, alone)


@pytest.mark.pairwise
@pytest.mark.parametrize(("cell", "mask"), cells_and("bool", "float"))
def test_no_nan_crosses_a_boundary(implementation, cell, mask, reverse):
    ids = np.tile(np.repeat(np.int32([0, 1, 0]), [503, 590, 407]), (2, 1))
    case = problem(
        cell, (2,), 1500, 3, uses=("initial_carry",), mask=mask, segment_ids=ids, reverse=reverse
    )

    def other_segments():
        results = case.run(implementation)
        per_step = ("output", *(f"d_{name}" for name in case.per_step))
        carries = {name: results[name] for name in ("carry", "d_initial_carry")}
        return carries | {name: results[name][ids == 0] for name in per_step}

    clean = other_segments()
    for row, poison in enumerate((np.nan, np.inf)):
        case.cotangents["output"][row, ids[row] == 1] = poison
        for name in case.per_step:
            case.operands[name][row, 790:800] = poison
    assert_results_close(other_segments(), clean)


@pytest.mark.pairwise
@pytest.mark.parametrize(("cell", "mask"), cells_and("float"))
def test_padding(implementation, cell, mask, reverse):
    case = problem(cell, (5,), 1200, 3, uses=EVERYTHING, mask=mask, reverse=reverse)
    padding = case.options["segment_ids"] < 0
    padding |= np.arange(1200) >= case.options["seq_lengths"][:, None]
    clean = case.run(implementation)
    masks = [case.options["zoneout_mask"]] if mask else []
    for array in (*map(case.operands.get, case.per_step), case.cotangents["output"], *masks):
        array[padding] = np.nan
    dirty = case.run(implementation)
    for name in clean:
        np.testing.assert_array_equal(dirty[name], clean[name], err_msg=name)
    for name in ("output", *(f"d_{name}" for name in case.per_step)):
        assert not dirty[name][padding].any()


@pytest.mark.pairwise
@pytest.mark.parametrize("cuts", [(0, 5, 5, 6, 12), tuple(range(13))])
@pytest.mark.parametrize("uses", [("bias", "initial_carry"), ()], ids=["fed", "from nothing"])
def test_chunking(implementation, cell, reverse, cuts, uses):
    order = -1 if reverse else 1
    mask = "bool" if cell in MASKED_CELLS else None
    case = problem(
        cell, (4,), 12, 3, uses=uses, mask=mask, segment_ids=CHUNKED_IDS, reverse=reverse
    )

    def chunked(operands):
        outputs = []
        for span in list(itertools.pairwise(cuts))[::order]:
            reset = resets(CHUNKED_IDS, range(*span), reverse)
            carry, output = call(case, operands, implementation, slice(*span), reset_carry=reset)
            outputs.append(output)
            operands = operands | {"initial_carry": carry}
        return carry, jnp.concatenate(outputs[::order], axis=1)

    assert_same_results_and_gradients(
        case, chunked, lambda operands: call(case, operands, implementation)
    )
