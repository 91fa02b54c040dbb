"""The three laws of docs/sequences.md, for values and gradients."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import EVERYTHING, assert_results_close, assert_trees_close, problem

pytestmark = pytest.mark.parametrize("reverse", [False, True])


@pytest.fixture
def op(implementation, activation, reverse):
    options = {"implementation": implementation, "activation": activation, "reverse": reverse}
    return functools.partial(jax_ext.indrnn, return_carry=True, **options)


def results_and_gradients(function, case):
    @jax.jit
    def run(operands):
        results, pull_back = jax.vjp(lambda operands: function(**operands), operands)
        return results, pull_back((case.cotangents["carry"], case.cotangents["output"]))

    return run(case.operands)


def test_packing(op, reverse):
    edges = [0, 1, 17, 50, 600]
    case = problem((), 600, 5, uses=("bias", "initial_carry"))
    ids = jax_ext.segment_ids_from_offsets(edges, 600)

    def alone(x, u, bias, initial_carry):
        order, outputs = -1 if reverse else 1, []
        for start, stop in list(itertools.pairwise(edges))[::order]:
            carry, output = op(x[start:stop], u, bias, initial_carry=initial_carry)
            outputs.append(output)
            initial_carry = None
        return carry, jnp.concatenate(outputs[::order])

    packed = results_and_gradients(functools.partial(op, segment_ids=ids), case)
    assert_trees_close(packed, results_and_gradients(alone, case))


@pytest.mark.parametrize("mask", [None, "bool", "float"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_no_nan_crosses_a_boundary(implementation, activation, reverse, poison, mask):
    case = problem((2,), 600, 3, uses=("initial_carry",), mask=mask)
    ids = np.tile(np.repeat(np.int32([0, 1, 0]), [203, 190, 207]), (2, 1))
    case.options |= {"segment_ids": ids, "activation": activation, "reverse": reverse}
    clean = case.run(implementation)
    case.operands["x"][:, 290:300] = poison
    case.cotangents["output"][ids == 1] = poison
    dirty = case.run(implementation)
    for results in (clean, dirty):
        del results["d_u"]
        results |= {name: results[name][ids == 0] for name in ("output", "d_x")}
    assert_results_close(dirty, clean)


@pytest.mark.parametrize("mask", [None, "float"])
def test_padding(implementation, activation, reverse, mask):
    case = problem((5,), 300, 3, uses=EVERYTHING, mask=mask, activation=activation, reverse=reverse)
    padding = case.options["segment_ids"] < 0
    padding |= np.arange(300) >= case.options["seq_lengths"][:, None]
    clean = case.run(implementation)
    case.operands["x"][padding] = case.cotangents["output"][padding] = np.nan
    if mask:
        case.options["zoneout_mask"][padding] = np.nan
    dirty = case.run(implementation)
    for name in clean:
        np.testing.assert_array_equal(dirty[name], clean[name], err_msg=name)
    assert not dirty["output"][padding].any()
    assert not dirty["d_x"][padding].any()


@pytest.mark.parametrize("cuts", [(0, 5, 5, 6, 12), tuple(range(13))])
def test_chunking(op, reverse, cuts):
    case = problem((4,), 12, 3, uses=("bias", "initial_carry"), mask="bool")
    mask, order = case.options["zoneout_mask"], -1 if reverse else 1
    ids = np.int32(
        [
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 1, 1, 1, 0, 0, -1, -1],
            [-1, -1, -1, -1, -1, -1, 2, 2, -1, 2, 2, 2],
            [-1] * 12,
        ]
    )

    def starts_from_nothing(row, steps):
        first = next((t for t in steps[::order] if row[t] >= 0), None)
        if first is None:
            return False
        before = row[:first:-1] if reverse else row[:first]
        return any(before >= 0) and before[-1] != row[first]

    def chunked(x, u, bias, initial_carry):
        carry, outputs = initial_carry, []
        for start, stop in list(itertools.pairwise(cuts))[::order]:
            carry, output = op(
                x[:, start:stop],
                u,
                bias,
                initial_carry=carry,
                reset_carry=np.array([starts_from_nothing(row, range(start, stop)) for row in ids]),
                segment_ids=ids[:, start:stop],
                zoneout_mask=mask[:, start:stop],
            )
            outputs.append(output)
        return carry, jnp.concatenate(outputs[::order], axis=1)

    whole = results_and_gradients(functools.partial(op, segment_ids=ids, zoneout_mask=mask), case)
    assert_trees_close(results_and_gradients(chunked, case), whole)
