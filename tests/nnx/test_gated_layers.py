"""The layers `SRU`, `MinGRU` and `RGLRU`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from flax import nnx

import oracle
from jax_ext.nnx import RGLRU, SRU, MinGRU
from problems import assert_close, assert_trees_close, with_bare_carry

X = np.random.default_rng(0).normal(size=(3, 7, 4)).astype(np.float32)
IDS = np.int32([[0, 0, 1, 1, 1, -1, 2], [-1, 0, 0, 0, 0, 0, 0], [3, 3, 3, 4, 4, 4, 4]])
LAYERS = {
    "sru": (SRU, 4, {}),
    "projected sru": (SRU, 5, {"activation": "tanh"}),
    "min_gru": (MinGRU, 5, {"positive": True}),
    "rg_lru": (RGLRU, 2, {}),
}

every_layer = pytest.mark.parametrize("name", LAYERS)


def build(name, **options):
    layer, size, own = LAYERS[name]
    return layer(4, size, bias_init=nnx.initializers.normal(1), rngs=nnx.Rngs(0), **own, **options)


def parameters(layer):
    flat = nnx.to_flat_state(nnx.state(layer))
    return {".".join(path): np.float64(variable[...]) for path, variable in flat}


def operands_of(name, p):
    if name == "rg_lru":
        dense = np.hstack([scipy.linalg.block_diag(*gate) for gate in p["kernel"]])
        return {"x": X, "gates": X @ dense + p["bias"].ravel(), "a_param": p["a_param"]}
    gates = X @ p["projection.kernel"]
    if name == "min_gru":
        return {"gates": gates + p["projection.bias"]}
    skip = X * 3**0.5 if name == "sru" else X @ p["skip_projection.kernel"]
    return {"gates": gates, "skip": skip, "v": p["v"], "bias": p["bias"]}


@every_layer
def test_a_layer_is_its_projections_and_its_op(implementation, name):
    layer = build(name, implementation=implementation)
    options = LAYERS[name][2] | {"segment_ids": IDS}
    loop = oracle.Loop(name.split()[-1], operands_of(name, parameters(layer)), options)
    results = with_bare_carry(layer(X, segment_ids=IDS, return_carry=True))
    assert_trees_close(results, (loop.carry, loop.output))


def test_the_stored_state_keeps_its_names_and_shapes():
    shapes = {name: {k: x.shape for k, x in parameters(build(name)).items()} for name in LAYERS}
    assert shapes == {
        "sru": {"projection.kernel": (4, 12), "v": (2, 4), "bias": (2, 4)},
        "projected sru": {
            "projection.kernel": (4, 15),
            "skip_projection.kernel": (4, 5),
            "v": (2, 5),
            "bias": (2, 5),
        },
        "min_gru": {"projection.kernel": (4, 10), "projection.bias": (10,)},
        "rg_lru": {"kernel": (2, 2, 2, 2), "bias": (2, 4), "a_param": (4,)},
    }


@every_layer
def test_nan_padding_reaches_no_gradient(name):
    gradients = nnx.jit(nnx.grad(lambda layer, x: layer(x, segment_ids=IDS).sum()))
    dirty = gradients(build(name), np.where(IDS[..., None] < 0, np.nan, X))
    assert_trees_close(dirty, gradients(build(name), X), 0)


@every_layer
@pytest.mark.usefixtures("standard_promotion", "x64")
@pytest.mark.parametrize(
    ("dtype", "param_dtype"), [(None, "float32"), ("bfloat16", "float32"), ("float32", "float64")]
)
def test_stepping_inside_scan_matches_one_call(name, dtype, param_dtype):
    layer = build(name, dtype=dtype, param_dtype=param_dtype, time_major=True, return_carry=True)
    # On these grids the projection is exact. XLA rounds a fused one once, and an eager one twice.
    nnx.update(layer, jax.tree.map(lambda p: jnp.round(8 * p) / 8, nnx.state(layer, nnx.Param)))
    x = np.round(2 * X.swapaxes(0, 1)) / 2
    carry, outputs = jax.lax.scan(
        lambda carry, step: layer(step[None], initial_carry=carry),
        layer.initialize_carry(x.shape[1:]),
        x,
    )
    assert_trees_close((carry, outputs[:, 0]), layer(x))
    assert outputs.dtype == (dtype or "float32")


@pytest.mark.parametrize("rescale", [False, True])
def test_the_srus_initial_values(rescale):
    p = parameters(SRU(50, 2000, highway_bias=-1, rescale=rescale, rngs=nnx.Rngs(0)))
    np.testing.assert_array_equal(p["bias"], np.tile([[0], [-1]], 2000))
    variances = [p[name].var() for name in ("projection.kernel", "skip_projection.kernel", "v")]
    np.testing.assert_allclose(variances, [0.02, 0.02 * (1 + rescale * 2 / np.e), 0.5], rtol=0.05)


def test_a_shut_sru_is_its_highway():
    assert_close(SRU(4, 4, highway_bias=-50, rngs=nnx.Rngs(0))(X), X, 1e-6)


def test_the_rg_lrus_initial_values():
    p = parameters(RGLRU(4000, 100, rngs=nnx.Rngs(0)))
    least_a = np.exp(-8 * np.logaddexp(0, p["a_param"]))
    np.testing.assert_allclose(np.quantile(least_a, [0, 0.5, 1]), [0.9, 0.95, 0.999], atol=3e-3)
    assert p["kernel"].var() == pytest.approx(1 / 40, rel=0.05)


@pytest.mark.parametrize(
    ("layer", "size", "options", "error", "message"),
    [
        (RGLRU, 3, {}, ValueError, r"num_heads must divide features \(4\), got 3"),
        (RGLRU, 0, {}, ValueError, "num_heads must be at least 1"),
        (SRU, 4, {"activation": "relu"}, ValueError, "activation must be one of"),
        (SRU, 4, {"highway_bias": None}, TypeError, "highway_bias must be a static number"),
        (SRU, 4, {"highway_bias": 1e3}, ValueError, "highway_bias must be from -100 to 100"),
        (SRU, 4, {"highway_bias": np.nan}, ValueError, "highway_bias must be .* got nan"),
        (MinGRU, 4, {"positive": 1}, TypeError, "positive must be a static bool"),
    ],
)
def test_bad_arguments(layer, size, options, error, message):
    with pytest.raises(error, match=message):
        layer(4, size, **options, rngs=nnx.Rngs(0))
