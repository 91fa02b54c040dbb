"""Every recurrent layer takes one step, and a carry for each segment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jax_ext import nnx as layers
from leaky_cell import LeakyCell
from problems import assert_trees_close
from scans import normal

pytestmark = [pytest.mark.usefixtures("standard_promotion"), pytest.mark.fastest]

LAYERS = {
    "IndRNN": lambda **options: layers.IndRNN(4, 5, **options),
    "IndRNNRecurrence": lambda **options: layers.IndRNNRecurrence(4, **options),
    "QRNNLayer": lambda **options: layers.QRNNLayer(4, 5, window=3, **options),
    "QRNN": lambda **options: layers.QRNN(4, 5, num_layers=2, **options),
    "SRU": lambda **options: layers.SRU(4, 5, **options),
    "MinGRU": lambda **options: layers.MinGRU(4, 5, **options),
    "RGLRU": lambda **options: layers.RGLRU(4, 2, **options),
    "CausalConv": lambda **options: layers.CausalConv(4, 3, activation="silu", **options),
    "Mamba": lambda **options: layers.Mamba(4, state_size=3, **options),
    "RNN": lambda rngs, **options: layers.RNN(LeakyCell(4, 5, rngs=rngs), **options),
}


def as_floats(tree):
    return jax.tree.map(lambda x: np.asarray(x, "float32"), tree)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.pairwise
def test_steps_give_what_one_call_does(name, batch, time_major):
    layer, xs = LAYERS[name](time_major=time_major, rngs=nnx.Rngs(0)), normal(6, *batch, 4)
    first, y = layer.step(None, xs[0])
    carry, ys = jax.lax.scan(lambda carry, x: nnx.clone(layer).step(carry, x), first, xs[1:])
    expected = layer(xs, time_major=True, return_carry=True)
    assert_trees_close(as_floats((carry, jnp.concatenate([y[None], ys]))), as_floats(expected))


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_may_reset_some_rows(name):
    layer, xs = LAYERS[name](rngs=nnx.Rngs(0)), normal(2, 2, 4)
    carry, _ = layer.step(None, xs[0])
    _, y = layer.step(carry, xs[1], reset_carry=np.bool_([True, False]))
    assert_trees_close(y, np.stack([layer.step(None, xs[1])[1][0], layer.step(carry, xs[1])[1][1]]))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("time_major", [False, True])
def test_each_request_has_its_own_carry(name, time_major):
    """The first continues, the second is new, the third waits and the fourth takes one step."""
    layer = LAYERS[name](return_carry=True, time_major=time_major, rngs=nnx.Rngs(0))
    ids, resets = np.int32([3, 1, 1, 1, 1, -1, 0, 0]), np.bool_([0, 1, 0, 0])
    starts, _ = layer(normal(5, 4, 4), time_major=True)

    def packed(layer, x, starts):
        options = {"segment_ids": ids, "num_segments": 4, "reset_carry": resets}
        return layer(x, initial_carry=starts, **options)

    def alone(layer, x, starts):
        carries, y = [], jnp.zeros(8)[:, None]
        for entry in range(4):
            carry = jax.tree.map(lambda x, entry=entry: x[entry], starts)
            if (steps := np.flatnonzero(ids == entry)).size:
                carry, own = layer(x[steps], initial_carry=None if resets[entry] else carry)
                y = jnp.broadcast_to(y, (8, own.shape[-1])).at[steps].set(own)
            carries.append(carry)
        return jax.tree.map(lambda *each: jnp.stack(each), *carries), y

    def with_gradients(run):
        graph, params, rest = nnx.split(layer, nnx.Param, ...)

        def loss(*arguments):
            results = run(nnx.merge(graph, arguments[0], rest, copy=True), *arguments[1:])
            return sum(jnp.sin(x * 1.0).sum() for x in jax.tree.leaves(results)), results

        derived = jax.grad(loss, (0, 1, 2), has_aux=True, allow_int=True)
        leaves = jax.tree.leaves(derived(params, normal(8, 4), starts))
        return as_floats([x for x in leaves if x.dtype != jax.dtypes.float0])

    assert_trees_close(with_gradients(packed), with_gradients(alone), 2e-5)


def test_both_directions_have_a_carry_for_each_segment():
    rngs, x = nnx.Rngs(0), normal(5, 4)
    layer = layers.Bidirectional(*(layers.SRU(4, 5, rngs=rngs) for _ in range(2)))
    carry, _ = layer(x, segment_ids=[1, 1, 0, 0, 0], num_segments=2, return_carry=True)
    assert_trees_close([each[1] for each in carry], list(layer(x[:2], return_carry=True)[0]))


def test_what_cannot_step_says_why():
    with pytest.raises(ValueError, match="bidirectional"):
        layers.QRNN(4, 5, bidirectional=True, rngs=nnx.Rngs(0)).step(None, normal(4))
    with pytest.raises(ValueError, match="x must have 4 features"):
        layers.SRU(4, 5, rngs=nnx.Rngs(0)).step(None, normal(2, 3))


@pytest.mark.parametrize("name", ["SRU", "QRNN", "Mamba", "RNN"])
def test_a_step_with_a_time_axis_or_another_batch_says_so(name):
    layer = LAYERS[name](rngs=nnx.Rngs(0))
    carry, _ = layer.step(None, normal(2, 4))
    for batch in ((2, 3), (3,)):
        with pytest.raises(ValueError, match=r"(?s)^init.* must .*no time axis") as error:
            layer.step(carry, normal(*batch, 4))
        assert str(batch) in error.value.__notes__[0]


def test_a_flax_cell_is_reset_in_a_loop_that_closes_over_its_layer():
    """Its `initialize_carry` draws keys, and Flax forbids changing a stream from inside a trace."""
    layer = layers.RNN(nnx.LSTMCell(3, 4, rngs=nnx.Rngs(0)), implementation="xla")
    xs = jnp.cos(jnp.arange(36.0)).reshape(6, 2, 3)
    resets = (jnp.arange(6) == 4)[:, None] & jnp.array([True, False])

    def step(carry, each):
        return layer.step(carry, each[0], reset_carry=each[1])

    _, ys = jax.lax.scan(step, layer.initialize_carry((2, 3)), (xs, resets))
    assert_trees_close(ys[:, 1], layer(xs[None, :, 1])[0], 1e-5)
    assert_trees_close(ys[4:, 0], layer(xs[None, 4:, 0])[0], 1e-5)
