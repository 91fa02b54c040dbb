"""The convolution layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jax_ext
from jax_ext.nnx import Bidirectional, CausalConv, RowConv
from problems import CHUNKED_IDS, assert_close, assert_trees_close

X = np.random.default_rng(0).normal(size=(4, 12, 3)).astype(np.float32)


def causal(**options):
    return CausalConv(3, 4, bias_init=nnx.initializers.normal(1), rngs=nnx.Rngs(0), **options)


def test_the_stored_state_keeps_its_names_and_shapes():
    def shapes(layer):
        return jax.tree.map(jnp.shape, nnx.to_pure_dict(nnx.state(layer)))

    assert shapes(RowConv(3, 5, rngs=nnx.Rngs(0))) == {"kernel": (6, 3)}
    assert shapes(causal()) == {"kernel": (4, 3), "bias": (3,)}
    assert shapes(causal(use_bias=False)) == {"kernel": (4, 3)}


def test_the_layers_are_their_ops(implementation):
    options = {"segment_ids": CHUNKED_IDS, "seq_lengths": np.int32([9, 12, 10, 3])}
    layer = RowConv(3, 2, implementation=implementation, rngs=nnx.Rngs(0))
    assert_close(layer(X, **options), jax_ext.row_conv(X, layer.kernel[...], **options), 1e-6)
    assert_close(layer(X.swapaxes(0, 1), time_major=True), layer(X).swapaxes(0, 1), 1e-6)

    layer = causal(activation="silu", implementation=implementation)
    options |= {"initial_carry": X[:, :3], "return_carry": True}
    parameters = layer.kernel[...], layer.bias[...]
    expected = jax_ext.causal_conv(X, *parameters, activation="silu", **options)
    assert_trees_close(layer(X, **options), expected)


@pytest.mark.parametrize(
    ("inputs", "options", "outputs"),
    [
        ("float32", {}, "float32"),
        ("bfloat16", {}, "bfloat16"),
        ("float32", {"dtype": jnp.bfloat16}, "bfloat16"),
        ("float32", {"param_dtype": jnp.bfloat16}, "float32"),
    ],
)
def test_a_causal_layer_steps_inside_scan(inputs, options, outputs):
    layer, x = causal(**options), jnp.asarray(X, inputs)

    def step(carry, frame):
        return layer(frame[:, None], initial_carry=carry, return_carry=True)

    carry, stepped = jax.lax.scan(step, layer.initialize_carry((4, 3)), x.swapaxes(0, 1))
    assert stepped.dtype == outputs
    assert_trees_close((carry, stepped[:, :, 0].swapaxes(0, 1)), layer(x, return_carry=True))


def test_a_causal_layer_runs_in_both_directions():
    layer = causal()
    both = Bidirectional(layer, causal())(X)
    assert_close(both, np.concatenate([layer(X), layer(X[:, ::-1])[:, ::-1]], -1), 1e-6)


def test_a_filter_starts_with_unit_gain():
    kernel = RowConv(2000, 15, rngs=nnx.Rngs(0)).kernel[...]
    assert (kernel**2).sum(0).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RowConv(3, 1024, rngs=nnx.Rngs(0)), "lookahead must be at most 1023, got 1024"),
        (lambda: RowConv(3, -1, rngs=nnx.Rngs(0)), "lookahead must be at least 0, got -1"),
        (lambda: CausalConv(3, 0, rngs=nnx.Rngs(0)), "width must be at least 1, got 0"),
        (lambda: CausalConv(3, 1025, rngs=nnx.Rngs(0)), "width must be at most 1024, got 1025"),
        (lambda: causal(activation="relu"), "activation must be one of None, 'silu'"),
        (lambda: causal()(X[..., :2]), "inputs must have 3 features"),
        (lambda: RowConv(2, 1, rngs=nnx.Rngs(0))(X), "inputs must have 2 features"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
