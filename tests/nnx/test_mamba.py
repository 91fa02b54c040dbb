"""The Mamba layer. test_peers.py sets it beside Hugging Face's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jax_ext.nnx import Mamba, load_torch_state
from problems import CHUNKED_IDS, assert_close, assert_trees_close, resets
from subjects import cpu_mesh

pytestmark = pytest.mark.usefixtures("standard_promotion")

X = np.random.default_rng(0).normal(0.5, 1, (4, 12, 6)).astype(np.float32)


def mixer(**options):
    return Mamba(6, state_size=3, use_bias=True, return_carry=True, **options, rngs=nnx.Rngs(0))


def test_it_is_the_papers_block_with_pytorchs_weights(implementation):
    shapes = {"in_proj": (24, 6), "conv1d": (12, 1, 4), "x_proj": (7, 12), "dt_proj": (12, 1)}
    shapes = {f"{name}.weight": x for name, x in (shapes | {"out_proj": (6, 12)}).items()}
    shapes |= {"in_proj.bias": 24, "conv1d.bias": 12, "dt_proj.bias": 12, "out_proj.bias": 6}
    rng = np.random.default_rng(1)
    w = {n: rng.normal(0, 0.5, x) for n, x in (shapes | {"A_log": (12, 3), "D": 12}).items()}

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def silu(x):
        return x / (1 + np.exp(-x))

    window, h, outputs = np.zeros((4, 12, 4)), np.zeros((4, 12, 3)), []
    for step in X.swapaxes(0, 1):
        x, z = np.split(linear("in_proj", step), 2, -1)
        window = np.concatenate([window[..., 1:], x[..., None]], -1)
        x = silu((window * w["conv1d.weight"][:, 0]).sum(-1) + w["conv1d.bias"])
        low_rank, b, c = np.split(linear("x_proj", x), [1, 4], -1)
        delta = np.logaddexp(linear("dt_proj", low_rank), 0)[..., None]
        h = np.exp(-delta * np.exp(w["A_log"])) * h + delta * b[:, None] * x[..., None]
        outputs.append(linear("out_proj", ((h * c[:, None]).sum(-1) + w["D"] * x) * silu(z)))

    layer = mixer(implementation=implementation)
    load_torch_state(layer, w)
    assert_trees_close(layer(X), ((window[..., 1:].mT, h), np.stack(outputs, 1)))


def test_it_starts_as_the_authors_does():
    layer = Mamba(200, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    assert layer.dt_rank == 13
    np.testing.assert_allclose(np.exp(layer.a_log[...]), np.tile(np.arange(1, 17), (400, 1)), 1e-6)
    assert (layer.d[...] == 1).all()
    powers = np.log10(jax.nn.softplus(layer.dt_bias[...]))
    assert np.quantile(powers, [0, 0.5, 1]) == pytest.approx([-3, -2, -1], abs=0.15)
    for part in (layer.in_proj, layer.conv, layer.x_proj, layer.dt_proj, layer.out_proj):
        kernel = np.float32(part.kernel[...])
        assert abs(kernel).max() == pytest.approx(len(kernel) ** -0.5, 0.02)
    assert (layer.in_proj.bias, layer.out_proj.bias) == (None, None)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("size", "conv_width"), [(1, 4), (4, 1), (6, 3)])
def test_decoding_in_chunks_gives_the_whole_pass(size, conv_width, reverse):
    layer = mixer(conv_width=conv_width, reverse=reverse, keep_order=True)
    whole_carry, whole = layer(X, segment_ids=CHUNKED_IDS)
    carry, starts = layer.initialize_carry((4, 6)), range(0, 12, size)
    for start in reversed(starts) if reverse else starts:
        steps = np.arange(start, start + size)
        options = {"segment_ids": CHUNKED_IDS[:, steps], "initial_carry": carry}
        carry, y = layer(X[:, steps], reset_carry=resets(CHUNKED_IDS, steps, reverse), **options)
        assert_close(y, whole[:, steps], 1e-5)
    assert_trees_close(carry, whole_carry)


def test_padding_gives_0_and_reaches_no_gradient():
    def both(x):
        results, pull_back = jax.vjp(lambda layer: layer(x, segment_ids=CHUNKED_IDS), mixer())
        return results, pull_back(jax.tree.map(jnp.cos, results))

    clean, poisoned = both(X), both(np.where(CHUNKED_IDS[..., None] < 0, np.nan, X))
    assert_trees_close(poisoned, clean, 0)
    assert not clean[0][1][CHUNKED_IDS < 0].any()


@pytest.mark.parametrize("dtype", [None, jnp.bfloat16])
def test_the_carry_keeps_the_types_that_it_starts_with(dtype):
    layer = mixer(dtype=dtype, param_dtype=jnp.bfloat16)
    start = layer.initialize_carry((4, 6))
    carry, y = layer(X.astype(jnp.bfloat16), initial_carry=start)
    assert jax.tree.map(jax.typeof, carry) == jax.tree.map(jax.typeof, start)
    assert (y.dtype, carry[1].dtype, carry[1].shape) == (jnp.bfloat16, jnp.float32, (4, 12, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state_size": 257}, "state_size must be"),
        ({"conv_width": 0}, "conv_width must be"),
        ({"expand": 1.5}, "expand must be"),
        ({"dt_rank": "auto"}, "dt_rank must be"),
        ({"use_conv_bias": None}, "use_conv_bias must be"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Mamba(6, **options, rngs=nnx.Rngs(0))


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_its_inner_channels_may_be_cut(kind):
    @jax.jit
    def both(layer):
        results, pull_back = jax.vjp(lambda layer: layer(X), layer)
        return jax.tree.leaves((results, pull_back(jax.tree.map(jnp.cos, results))))

    layer, expected = mixer(), both(mixer())
    with jax.set_mesh(cpu_mesh(kind, p=4)):
        specs = dict.fromkeys(("in_proj", "conv", "dt_proj"), jax.P(None, "p"))
        for name, spec in (specs | dict.fromkeys(("x_proj", "out_proj"), jax.P("p"))).items():
            kernel = getattr(layer, name).kernel
            kernel.set_value(jax.device_put(kernel.get_value(), spec))
        assert_trees_close(both(layer), expected, 1e-4)


def test_a_bare_carry_is_refused():
    with pytest.raises(TypeError, match=r"\(convolution's, scan's\)"):
        mixer()(X, initial_carry=np.zeros((4, 12, 3)))
