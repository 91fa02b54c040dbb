"""The Flax layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import oracle
from jax_ext.nnx import Bidirectional, IndRNN, IndRNNRecurrence
from problems import assert_close, assert_trees_close

X = np.random.default_rng(0).normal(size=(3, 7, 4)).astype(np.float32)
LENGTHS = np.int32([7, 0, 4])
IDS = np.int32([[0, 0, 1, 1, 1, -1, 2], [-1, 0, 0, 0, 0, 0, 0], [3, 3, 3, 4, 4, 4, 4]])


def indrnn_layer(seed=0, **options):
    return IndRNN(4, 5, bias_init=nnx.initializers.normal(1), rngs=nnx.Rngs(seed), **options)


def expected(layer, **options):
    x = X.astype(np.float64) @ np.asarray(layer.projection.kernel[...])
    operands = {"x": x, "u": layer.u[...], "bias": layer.bias[...]}
    loop = oracle.Loop("indrnn", operands, options)
    return loop.carry, loop.output


@pytest.mark.parametrize("options", [{}, {"seq_lengths": LENGTHS, "segment_ids": IDS}])
def test_indrnn_is_a_projection_and_the_recurrence(implementation, activation, options):
    layer = indrnn_layer(activation=activation, implementation=implementation)
    results = layer(X, return_carry=True, **options)
    assert_trees_close(results, expected(layer, activation=activation, **options))


def test_the_stored_state_keeps_its_names_and_shapes():
    def names(layer):
        flat = nnx.to_flat_state(nnx.state(layer))
        return {".".join(path): variable.shape for path, variable in flat}

    stream = {"zoneout.rngs.count": (), "zoneout.rngs.key": ()}
    assert names(IndRNNRecurrence(4, rngs=nnx.Rngs(0))) == {"u": (4,)}
    assert names(indrnn_layer(use_bias=False)) == {"projection.kernel": (4, 5), "u": (5,)}
    both = names(Bidirectional(indrnn_layer(zoneout=0.1), IndRNNRecurrence(4, rngs=nnx.Rngs(0))))
    forward = {"projection.kernel": (4, 5), "u": (5,), "bias": (5,)} | stream
    assert both == {f"forward_rnn.{k}": v for k, v in forward.items()} | {"backward_rnn.u": (4,)}


@pytest.mark.parametrize(("max_abs", "top"), [(None, 1), (0.25, 0.25), (3, 3), (np.inf, 1)])
def test_u_starts_uniform(max_abs, top):
    u = np.asarray(IndRNNRecurrence(4000, max_abs=max_abs, rngs=nnx.Rngs(0)).u[...])
    np.testing.assert_allclose(np.quantile(u / top, [0, 0.5, 1]), [0, 0.5, 1], atol=0.03)


def test_max_abs_clips_on_use_with_a_straight_through_gradient():
    layer = IndRNNRecurrence(3, max_abs=0.5, rngs=nnx.Rngs(0))
    layer.u[...] = jnp.array([1e9, -2, 0.25])
    np.testing.assert_array_equal(layer(jnp.ones((2, 3)))[1], [1.5, 0.5, 1.25])
    gradients = nnx.grad(lambda layer: layer(jnp.ones((2, 3))).sum())(layer)
    np.testing.assert_array_equal(gradients["u"][...], 1)


def test_max_abs_is_not_rounded_to_the_parameters_dtype():
    layer = IndRNNRecurrence(1, max_abs=5 ** (1 / 400), param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    layer.u[...] = jnp.full(1, 2, jnp.bfloat16)
    assert_close(layer(jnp.zeros((400, 1)), initial_carry=1.0)[-1], [5], 1e-4)


def test_grad_clip_reaches_the_op():
    layer = IndRNNRecurrence(3, grad_clip=0.125, rngs=nnx.Rngs(0))
    gradients = nnx.grad(lambda layer: layer(jnp.ones((5, 3))).sum())(layer)
    np.testing.assert_array_equal(gradients["u"][...], 0.125)


@pytest.mark.parametrize("options", [{"seq_lengths": LENGTHS}, {"segment_ids": IDS}])
def test_nan_padding_reaches_no_gradient(options):
    padding = IDS < 0 if "segment_ids" in options else np.arange(7) >= LENGTHS[:, None]
    gradients = nnx.jit(nnx.grad(lambda layer, x: layer(x, **options).sum()))
    dirty = gradients(indrnn_layer(), np.where(padding[..., None], np.nan, X))
    assert_trees_close(dirty, gradients(indrnn_layer(), X), 0)


class FlaxCell(nnx.RNNCellBase):
    num_feature_axes = 1

    def __init__(self, layer):
        self.layer = layer

    def initialize_carry(self, input_shape, rngs=None):
        return self.layer.initialize_carry(input_shape)

    def __call__(self, h, x):
        layer = self.layer
        h = jax.nn.relu(layer.projection(x) + layer.bias[...][None] + layer.u[...][None] * h)
        return h, h


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("lengths", [None, np.int32([7, 1, 4])])
def test_reverse_means_what_it_does_in_flax(lengths, keep_order, time_major):
    flags = {"reverse": True, "keep_order": keep_order, "time_major": time_major}
    layer = indrnn_layer(return_carry=True, **flags)
    x = X.swapaxes(0, 1) if time_major else X
    carry, outputs = nnx.RNN(FlaxCell(layer), return_carry=True, **flags)(x, seq_lengths=lengths)
    if lengths is not None:
        valid = np.arange(7) < lengths[:, None]
        outputs = np.where((valid.T if time_major else valid)[..., None], outputs, 0)
    assert_trees_close(layer(x, seq_lengths=lengths), (carry, outputs))


def test_flipping_clamps_lengths():
    layer = indrnn_layer(reverse=True)
    wild = layer(X, seq_lengths=np.int32([99, -(2**31), 4]))
    np.testing.assert_array_equal(wild, layer(X, seq_lengths=LENGTHS))
    assert layer(X[:, :0], seq_lengths=LENGTHS).shape == (3, 0, 5)


@pytest.mark.parametrize(
    ("wrapper", "options"),
    [
        (nnx.Bidirectional, {"seq_lengths": LENGTHS}),
        (Bidirectional, {"seq_lengths": LENGTHS}),
        (Bidirectional, {"segment_ids": IDS}),
    ],
)
def test_both_directions(wrapper, options):
    forward, backward = indrnn_layer(0), indrnn_layer(1)
    carries, outputs = wrapper(forward, backward)(X, return_carry=True, **options)
    parts = expected(forward, **options), expected(backward, reverse=True, **options)
    assert_trees_close(carries, (parts[0][0], parts[1][0]))
    assert_close(outputs, np.concatenate([parts[0][1], parts[1][1]], -1), 1e-5)


def test_bidirectional_passes_carries_and_resets_on():
    layer = Bidirectional(indrnn_layer(0), indrnn_layer(1), merge_fn=jnp.add)
    ones = jax.tree.map(jnp.ones_like, layer.initialize_carry((3, 4)))
    outputs = layer(X, initial_carry=ones, reset_carry=np.array([True, False, True]))
    assert np.all(outputs == layer(X), axis=(1, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", [None, jnp.bfloat16])
def test_stepping_inside_scan_matches_one_call(dtype):
    layer = indrnn_layer(dtype=dtype, time_major=True, return_carry=True)
    x = X.swapaxes(0, 1)
    with jax.numpy_dtype_promotion("standard"):
        carry, outputs = jax.lax.scan(
            lambda carry, step: layer(step[None], initial_carry=carry),
            layer.initialize_carry(x.shape[1:]),
            x,
        )
        assert_trees_close((carry, outputs[:, 0]), layer(x))
    assert outputs.dtype == (dtype or jnp.float32)


def zoneout_layer():
    zeros = nnx.initializers.zeros
    return IndRNNRecurrence(4000, zoneout=0.25, recurrent_init=zeros, rngs=nnx.Rngs(0))


def test_zoneout_draws_fresh_unscaled_masks_in_training():
    layer = nnx.Bidirectional(zoneout_layer(), zoneout_layer())
    call = nnx.jit(lambda layer: layer(jnp.ones((1, 4000))))
    first, second = call(layer), call(layer)
    assert set(np.unique(first)) == {0, 1}
    assert abs(first.mean() - 0.75) < 0.03
    assert (first != second).any()


def test_zoneout_uses_its_mean_in_evaluation():
    layer, x = zoneout_layer(), jnp.ones((1, 4000))
    np.testing.assert_array_equal(nnx.view(layer, deterministic=True)(x), 0.75)
    assert layer(x).max() == 1
    layer.eval()
    np.testing.assert_array_equal(layer(x), 0.75)
    layer.train()
    assert layer(x).max() == 1


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: indrnn_layer(zoneout=1.5), ValueError, "zoneout must be .* got 1.5"),
        (lambda: indrnn_layer(max_abs=0), ValueError, "max_abs must be above 0"),
        (lambda: indrnn_layer(grad_clip=-1), ValueError, "grad_clip must be above 0"),
        (lambda: indrnn_layer(activation="elu"), ValueError, "activation must be one of"),
        (lambda: indrnn_layer(implementation="gpu"), ValueError, "implementation must be one of"),
        (lambda: indrnn_layer()(X[..., :3]), ValueError, r"inputs must have 4 .* \(3, 7, 3\)"),
        (lambda: indrnn_layer()(X[0, 0]), ValueError, "inputs must have shape"),
        (lambda: indrnn_layer()(X, reverse=True, segment_ids=IDS), ValueError, "keep_order=True"),
        (
            lambda: Bidirectional(indrnn_layer(), indrnn_layer())(X, initial_carry=X[:2, 0]),
            TypeError,
            "initial_carry must be a pair",
        ),
    ],
)
def test_bad_arguments(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_flipping_needs_no_scatter():
    layer, x = IndRNN(3, 4, rngs=nnx.Rngs(0)), jnp.ones((2, 5, 3))
    d_x = jax.grad(lambda x: layer(x, reverse=True, seq_lengths=np.int32([5, 2])).sum())
    assert "scatter" not in jax.jit(d_x).lower(x).as_text()


def test_a_zoneout_rate_that_is_set_later_is_not_ignored():
    layer = IndRNN(3, 4, rngs=nnx.Rngs(0))
    layer.zoneout.rate = 0.5
    with pytest.raises(ValueError, match="built with zoneout=0"):
        layer(jnp.ones((5, 3)))


def running_sum(**options):
    return IndRNNRecurrence(1, recurrent_init=nnx.initializers.ones, rngs=nnx.Rngs(0), **options)


def test_a_wrapper_takes_its_layers_layout():
    x = np.float32([[1, 10], [2, 20], [4, 40]])[..., None]
    rows, steps = running_sum(), running_sum(time_major=True)
    for y in (
        Bidirectional(steps, steps)(x),
        Bidirectional(steps, rows, time_major=True)(x),
        Bidirectional(rows, steps)(x, time_major=True),
    ):
        assert y[:, 0].tolist() == [[1, 7], [3, 6], [7, 4]]
    with pytest.raises(ValueError, match="time_major=True, but backward_rnn has time_major=False"):
        Bidirectional(steps, rows)(x)


@pytest.mark.usefixtures("standard_promotion")
def test_a_wrapper_makes_the_carry_of_flaxs_rnn_too():
    both = Bidirectional(indrnn_layer(), nnx.RNN(nnx.LSTMCell(4, 2, rngs=nnx.Rngs(0))))
    assert_close(both(X, initial_carry=both.initialize_carry((3, 4))), both(X), 1e-6)
    assert_close(both(X, rngs=nnx.Rngs(dropout=1)), both(X), 1e-6)
    with pytest.raises(TypeError, match="a function cannot make a carry"):
        Bidirectional(indrnn_layer(), lambda x: x).initialize_carry((3, 4))
