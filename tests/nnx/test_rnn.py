"""`jax_ext.nnx.RNN` stands in the place of Flax's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jax_ext.nnx
from scans import assert_same, normal

pytestmark = pytest.mark.usefixtures("standard_promotion")

X, LENGTHS = normal(3, 20, 4), np.array([20, 7, 1], np.int32)


class Cell(nnx.RNNCellBase):
    """Two states, a learned start, and a projection on each side."""

    num_feature_axes = 1

    def __init__(self, rate=0.0):
        rngs = nnx.Rngs(0, dropout=1)
        self.inward, self.outward = nnx.Linear(4, 10, rngs=rngs), nnx.Linear(5, 2, rngs=rngs)
        self.start, self.dropout = nnx.Param(jnp.asarray(normal(5))), nnx.Dropout(rate, rngs=rngs)

    def initialize_carry(self, input_shape, rngs=None):
        return (jnp.broadcast_to(self.start[...], (*input_shape[:-1], 5)),) * 2

    def __call__(self, carry, x):
        gate, candidate = jnp.split(self.inward(self.dropout(x)), 2, -1)
        h = nnx.sigmoid(gate + carry[1]) * carry[0] + candidate
        return (h, 0.5 * carry[1] + jnp.tanh(h)), self.outward(h)


@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
def test_results_and_gradients_are_those_of_flax(time_major, reverse, keep_order):
    valid = np.arange(20)[:, None] < LENGTHS[:, None, None]
    x, valid = (each.swapaxes(0, 1) if time_major else each for each in (X, valid))
    flags = {"time_major": time_major, "reverse": reverse, "keep_order": keep_order}

    @nnx.jit
    @nnx.value_and_grad(has_aux=True)
    def run(layer):
        carry, y = layer(x, seq_lengths=LENGTHS, return_carry=True)
        return (valid * y**2).sum() + carry[1].sum(), (carry, valid * y)

    assert_same(run(jax_ext.nnx.RNN(Cell(), **flags)), run(nnx.RNN(Cell(), **flags)))


def test_it_has_the_state_of_flaxs():
    ours, theirs = (nnx.state(kind(Cell())) for kind in (jax_ext.nnx.RNN, nnx.RNN))
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)


def test_each_segment_and_reset_row_starts_from_the_cells_own_carry():
    layer, ids = jax_ext.nnx.RNN(Cell()), np.tile(np.arange(20, dtype="i4") // 10, (3, 1))
    carry, resets = (normal(3, 5),) * 2, np.array([True, False, False])
    y = layer(X, segment_ids=ids, initial_carry=carry, reset_carry=resets)
    assert_same(y[:, 10:], layer(X[:, 10:]))
    assert_same(y[0, :10], layer(X[0, :10]))
    assert_same(y[1:, :10], layer(X[:, :10], initial_carry=carry)[1:])


def test_two_feature_axes_and_a_tree_of_outputs():
    class Images(nnx.RNNCellBase):
        num_feature_axes = 2

        def initialize_carry(self, input_shape, rngs=None):
            return jnp.zeros(input_shape)

        def __call__(self, h, x):
            return 0.5 * h + x, {"pixels": h, "mean": h.mean((-1, -2))}

    x = normal(3, 20, 4, 6)
    y = jax_ext.nnx.RNN(Images(), reverse=True)(x, seq_lengths=LENGTHS)
    expected = nnx.RNN(Images())(x[1, :7][::-1])
    assert_same(jax.tree.map(lambda each: each[1, :7], y), expected)


def test_an_lstm_needs_plain_jax():
    cell = nnx.LSTMCell(4, 32, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=r'`dot_general`.*implementation="xla"'):
        jax_ext.nnx.RNN(cell)(X)
    assert_same(jax_ext.nnx.RNN(cell, implementation="xla")(X), nnx.RNN(cell)(X))


def test_dropout_needs_a_stream_that_all_steps_share():
    with pytest.raises(ValueError, match=r"changes cell\['dropout'\].*broadcast_rngs"):
        jax_ext.nnx.RNN(Cell(0.5))(X)
    ours, theirs = (
        kind(Cell(0.5), broadcast_rngs="dropout") for kind in (jax_ext.nnx.RNN, nnx.RNN)
    )
    first, second = ours(X), ours(X)
    assert not np.allclose(first, second)
    assert_same((first, second), (theirs(X), theirs(X)))
    assert_same(ours(X, deterministic=True), nnx.RNN(Cell())(X))


def test_it_runs_both_ways_in_a_bidirectional():
    ours = jax_ext.nnx.Bidirectional(jax_ext.nnx.RNN(Cell()), jax_ext.nnx.RNN(Cell()))
    assert_same(ours(X), nnx.Bidirectional(nnx.RNN(Cell()), nnx.RNN(Cell()))(X))
