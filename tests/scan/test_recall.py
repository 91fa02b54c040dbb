"""Where the states are outputs, the backward pass reads them in place of an input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from scans import assert_same, bound, masked_scan, normal, scanned, with_gradients

T, B, D = 37, 3, 4
W, H, X = 0.8 + 0.1 * normal(D), normal(B, D), 0.3 + normal(T, B, D)
IDS = np.int32([[0] * 20 + [-1] * 5 + [1] * 12, [-1] * 16 + [3] * 21, [0] * 32 + [1] * 5]).T


def twice(state):
    return state, state


RECALLED = {
    "affine": (lambda w, h, x: twice(w * h + x), H),
    "rectified": (lambda w, h, x: twice(jax.nn.relu(w * h + x)), H),
    "squashed": (lambda w, h, x: twice(jnp.tanh(w * h + x)), H),
    "with another output": (lambda w, h, x: (new := w * h + x, (new, jnp.sin(new * h))), H),
}
RECOMPUTED = {
    "its input is needed": (lambda w, h, x: twice(w * h + jnp.sin(x)), H),
    "it is no output": (lambda w, h, x: (w * h + x, h), H),
    "they outweigh the input": (lambda w, s, x: twice((w * s[0] + x, w * s[1] - s[0])), (H, H)),
}
STEPS = RECALLED | RECOMPUTED


@pytest.mark.parametrize("name", STEPS)
def test_whichever_is_smaller_is_kept(name):
    step, init = STEPS[name]
    _, pull_back = jax.vjp(lambda w, xs: jax_ext.scan(bound(step, w), init, xs), W, X)
    kept = [x for x in jax.tree.leaves(pull_back) if x.size == X.size]
    assert [np.array_equal(x, X) for x in kept] == [name in RECOMPUTED]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("reverse", [False, True])
def test_first_and_second_derivatives_across_boundaries(name, reverse):
    step, init = STEPS[name]

    def derivatives(scan):
        first = with_gradients(scanned(scan, step, segment_ids=IDS, reverse=reverse))
        return jax.jit(with_gradients(first))(W, init, X)

    with jax.default_device(jax.devices("cpu")[0]):
        expected = derivatives(masked_scan)
    assert_same(derivatives(jax_ext.scan), expected, 1e-4)


@pytest.mark.parametrize("name", RECALLED)
def test_mapped_members_have_their_own_second_derivatives(name):
    step, init = RECALLED[name]

    def derivatives(scan):
        both = with_gradients(jax.vmap(scanned(scan, step), (None, None, 0)))
        return jax.jit(with_gradients(both))(W, init, np.stack([X, -X]))

    assert_same(derivatives(jax_ext.scan), derivatives(lax.scan), 1e-4)
