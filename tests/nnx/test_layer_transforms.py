"""Every layer under Flax's transforms and wrappers, on a mesh, from Linen and in a checkpoint."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import errors, linen, nnx
from jax import P

import jax_ext
from jax_ext import nnx as layers
from leaky_cell import LeakyCell
from problems import assert_close, assert_trees_close
from subjects import cpu_mesh, forward_shapes, stack, transfers

pytestmark = [pytest.mark.transforms, pytest.mark.usefixtures("standard_promotion")]

RECURRENT = {
    "IndRNNRecurrence": ((4,), {"zoneout": 0.3}),
    "IndRNN": ((4, 6), {"zoneout": 0.3, "max_abs": 0.9, "grad_clip": 1e4}),
    "QRNNLayer": ((4, 6), {"window": 3, "zoneout": 0.3}),
    "QRNN": ((4, 6), {"num_layers": 2, "dropout": 0.3, "zoneout": 0.3}),
    "SRU": ((4, 6), {}),
    "MinGRU": ((4, 6), {}),
    "RGLRU": ((4, 2), {}),
    "CausalConv": ((4, 3), {"activation": "silu"}),
    "Mamba": ((4,), {"state_size": 3, "conv_width": 3, "use_bias": True}),
    "RNN": ((4, 6), {}),
}
LAYERS = RECURRENT | {"RowConv": ((4, 2), {}), "GMMPotential": ((4, 5), {})}
X = np.random.default_rng(0).normal(size=(2, 8, 4)).astype("f4") / 2
LENGTHS = np.int32([8, 5])

every_layer = pytest.mark.parametrize("name", LAYERS)
with_own_parameters = pytest.mark.parametrize("name", [name for name in LAYERS if name != "RNN"])


class LeakyRNN(layers.RNN):
    def __init__(self, in_features, features, *, rngs, **options):
        super().__init__(LeakyCell(in_features, features, rngs), **options)


def constructor(name):
    return LeakyRNN if name == "RNN" else getattr(layers, name)


def build(name, seed=0):
    arguments, options = LAYERS[name]
    return constructor(name)(*arguments, **options, rngs=nnx.Rngs(seed))


def loss(layer, x, **options):
    return sum(jnp.sin(y).sum() for y in jax.tree.leaves(layer(x, **options)))


def step(layer, x, loss=loss, **options):
    value, gradients = nnx.value_and_grad(lambda layer: loss(layer, x, **options))(layer)
    return value, nnx.to_pure_dict(gradients)


def test_no_layer_is_left_out():
    assert {*LAYERS, "Bidirectional", "load_torch_state"} == set(layers.__all__)


@every_layer
@pytest.mark.parametrize("inner", [loss, nnx.remat(loss)], ids=["plain", "remat"])
def test_jit_and_remat_draw_the_masks_that_eager_calls_do(name, inner):
    eager, jitted, run = build(name), build(name), nnx.jit(lambda m, x: step(m, x, inner))
    for _ in range(2):
        assert_trees_close(run(jitted, X), step(eager, X))


@every_layer
def test_an_ensemble_under_vmap(name):
    ensemble = nnx.vmap(lambda key: build(name, key))(jax.vmap(jax.random.key)(jnp.arange(3)))
    members = [nnx.jit(step)(build(name, seed), X) for seed in range(3)]
    assert_trees_close(nnx.jit(nnx.vmap(lambda layer: step(layer, X)))(ensemble), stack(members))


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize("wrapper", [nnx.Bidirectional, layers.Bidirectional])
def test_both_directions(name, wrapper):
    backward = build(name, 1)(X, seq_lengths=LENGTHS, reverse=True, keep_order=True)
    expected = np.concatenate([build(name)(X, seq_lengths=LENGTHS), backward], -1)
    both = wrapper(build(name), build(name, 1))
    assert_close(nnx.jit(lambda both: both(X, seq_lengths=LENGTHS))(both), expected, 1e-5)


@pytest.mark.parametrize("name", RECURRENT)
def test_deterministic_overrides_train_and_eval(name):
    training, evaluating = build(name), build(name)
    evaluating.eval()
    mean = evaluating(X)
    np.testing.assert_array_equal(training(X, deterministic=True), mean)
    np.testing.assert_array_equal(evaluating(X, deterministic=False), training(X))
    both = layers.Bidirectional(training, build(name))
    np.testing.assert_array_equal(both(X, deterministic=True)[..., : mean.shape[-1]], mean)
    with pytest.raises(TypeError, match="deterministic must be a static bool"):
        training(X, deterministic=1)


@every_layer
def test_from_linen(name):
    arguments, constructor_options = LAYERS[name]
    options = {"deterministic": True, "seq_lengths": LENGTHS} if name in RECURRENT else {}

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x, **options):
            bridged = nnx.bridge.to_linen(
                constructor(name), *arguments, **constructor_options, name="layer"
            )
            return bridged(x, **options)

    variables = Model().init(
        {"params": jax.random.key(0), "dropout": jax.random.key(1)}, X, **options
    )

    def linen_loss(params):
        return loss(lambda x: Model().apply(variables | {"params": params}, x, **options), X)

    value, gradients = jax.jit(jax.value_and_grad(linen_loss))(variables["params"])
    twin = build(name)
    nnx.update(twin, jax.tree.map(jnp.asarray, variables["params"]["layer"]))
    expected_value, expected = step(twin, X, **options)
    assert_trees_close(
        (value, jax.tree.leaves(gradients)), (expected_value, jax.tree.leaves(expected))
    )

    if "zoneout" in constructor_options:
        keys = map(jax.random.key, (1, 1, 2))
        first, same, other = (Model().apply(variables, X, rngs={"dropout": key}) for key in keys)
        np.testing.assert_array_equal(first, same)
        assert np.any(first != other)
        with pytest.raises(errors.InvalidRngError, match='needs PRNG for "dropout"'):
            Model().apply(variables, X)


@every_layer
def test_orbax_restores_the_parameters_and_the_place_in_the_stream_of_masks(name, tmp_path):
    layer = build(name)
    nnx.update(layer, jax.tree.map(lambda x: x + 0.1, nnx.state(layer, nnx.Param)))
    layer(X)
    graph, empty = nnx.split(build(name, 1))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "layer", nnx.state(layer))
        checkpointer.wait_until_finished()
        restored = nnx.merge(graph, checkpointer.restore(tmp_path / "layer", empty))
    jax.tree.map(np.testing.assert_array_equal, restored(X), layer(X))


@every_layer
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_by_batch_and_time(name, kind):
    x = np.random.default_rng(0).normal(size=(2, 512, 4)).astype("f4") / 2
    arrays = {} if name == "GMMPotential" else {"seq_lengths": np.int32([512, 300])}
    static = {"return_carry": True} if name in RECURRENT else {}

    @jax.jit
    def run(layer, x, arrays):
        return step(nnx.clone(layer), x, **arrays, **static)

    expected = run(build(name), x, arrays)
    with jax.set_mesh(cpu_mesh(kind, p=2, q=2)):
        arguments = build(name), jax.device_put(x, P("p", "q")), jax.device_put(arrays, P("p"))
        compiled = run.lower(*arguments).compile()
        assert_trees_close(compiled(*arguments), expected, 1e-4)
    # The calls that relay a cell give only its final states, or those that it saves.
    slots = (3, 15 * 3) if name == "Mamba" else (1, 15, 31) * (name in RECURRENT)
    relayed = {(1, count) for count in slots}
    assert {shape[:2] for shape in forward_shapes(compiled)} - relayed == {(1, 256)}
    assert max(size for _, size in transfers(compiled)) < 512


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "lengths"])
def test_flipped_outputs_on_an_explicit_mesh(name, lengths):
    run = nnx.jit(lambda layer, x: layer(x, seq_lengths=lengths, reverse=True))
    expected = run(build(name), X)
    with jax.set_mesh(cpu_mesh("Explicit", p=2, q=2)):
        assert_close(run(build(name), jax.device_put(X, P("p", "q"))), expected, 1e-5)


@pytest.mark.filterwarnings("ignore:jax_ext gathers")
@pytest.mark.parametrize(
    ("cut", "spec"), [("kernel", P(None, "p")), ("bias", P(None, "p")), ("x", P(None, None, "p"))]
)
def test_an_rg_lru_cut_by_head_on_an_explicit_mesh(cut, spec):
    layer, x = build("RGLRU"), X
    expected = step(layer, x)
    with jax.set_mesh(cpu_mesh("Explicit", p=2)):
        layer = build("RGLRU")
        if cut == "x":
            x = jax.device_put(x, spec)
        else:
            setattr(layer, cut, nnx.Param(jax.device_put(getattr(layer, cut)[...], spec)))
        assert_trees_close(nnx.jit(step)(layer, x), expected)


def test_the_ops_in_an_equinox_module():
    class Block(eqx.Module):
        w: jax.Array
        u: jax.Array
        implementation: str = eqx.field(static=True)

        def __call__(self, x):
            options = {"implementation": self.implementation}
            x = jax_ext.causal_conv(x, self.w, activation="silu", **options)
            return jax_ext.indrnn(x, self.u, **options)

    @eqx.filter_jit
    @eqx.filter_grad
    def gradients(block):
        return jnp.sin(eqx.filter_vmap(block)(X)).sum()

    ours, plain = (Block(X[0, :3], jnp.full(4, 0.5), name) for name in ("kernel", "xla"))
    assert_trees_close(jax.tree.leaves(gradients(ours)), jax.tree.leaves(gradients(plain)))


@with_own_parameters
def test_a_dtype_that_is_no_float_is_refused(name):
    arguments, options = LAYERS[name]
    for dtype in (jnp.int32, "text"):
        with pytest.raises(TypeError, match=r"dtype must be float32.*got"):
            getattr(layers, name)(*arguments, **options, dtype=dtype, rngs=nnx.Rngs(0))


NOISY = {
    "zoneout": lambda rngs: layers.IndRNN(4, 6, zoneout=0.3, rngs=rngs),
    "zoneout in a stack": lambda rngs: layers.QRNN(4, 6, zoneout=0.3, rngs=rngs),
    "dropout": lambda rngs: layers.QRNN(4, 6, num_layers=2, dropout=0.3, rngs=rngs),
    "both directions": lambda rngs: layers.Bidirectional(build("QRNNLayer"), build("IndRNN")),
}
SOURCES = {
    "dropout stream": lambda key: nnx.Rngs(dropout=key),
    "default stream": nnx.Rngs,
    "one stream": lambda key: nnx.Rngs(dropout=key).dropout,
    "one default stream": lambda key: nnx.Rngs(key).dropout,
    "key": lambda key: key,
}


@pytest.mark.pairwise
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("noisy", NOISY)
def test_a_calls_key_decides_the_masks(noisy, source):
    graph, state = nnx.split(NOISY[noisy](nnx.Rngs(0)))
    run = jax.jit(lambda state, key: nnx.merge(graph, state)(X, rngs=SOURCES[source](key)))
    first, same, other = (run(state, jax.random.key(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, same)
    assert np.any(first != other)


def test_one_key_gives_each_direction_its_own_masks():
    layer = layers.IndRNNRecurrence(64, zoneout=0.5, rngs=nnx.Rngs(0))
    y = layers.Bidirectional(layer, layer)(jnp.ones((1, 64)), rngs=jax.random.key(0))
    assert np.any(y[:, :64] != y[:, 64:])


@pytest.mark.parametrize("noisy", NOISY)
def test_the_carry_stream_draws_no_masks(noisy):
    expected = NOISY[noisy](nnx.Rngs(0))(X)
    for rngs in (nnx.Rngs(carry=1), nnx.Rngs(carry=1).carry):
        np.testing.assert_array_equal(NOISY[noisy](nnx.Rngs(0))(X, rngs=rngs), expected)
    with pytest.raises(ValueError, match=r"a dropout or a default stream, got \['zoneout'\]"):
        NOISY[noisy](nnx.Rngs(0))(X, rngs=nnx.Rngs(zoneout=1))
    with pytest.raises(TypeError, match=r"rngs must be an nnx\.Rngs, .* got 0"):
        NOISY[noisy](nnx.Rngs(0))(X, rngs=0)


def test_the_dropout_stream_counts_inside_flaxs_wrapper():
    def masked(seed):
        rngs = nnx.Rngs(0, dropout=1)
        both = nnx.Bidirectional(NOISY["zoneout"](rngs), NOISY["zoneout"](rngs), rngs=rngs)
        nnx.reseed(both, dropout=seed)
        return both(X)

    assert np.any(masked(1) != masked(2))


@pytest.mark.parametrize("name", ["QRNNLayer", "MinGRU", "RGLRU"])
def test_a_biass_gradient_is_summed_in_full_precision(name):
    def gradient(dtype):
        layer = getattr(layers, name)(*LAYERS[name][0], dtype=dtype, rngs=nnx.Rngs(0))
        d = nnx.grad(lambda layer: layer(jnp.ones((8, 2048, 4))).astype("f4").mean())(layer)
        return d.get("projection", d)["bias"][...]

    assert_close(gradient(jnp.bfloat16), gradient(None), 3e-2)


def test_linen_needs_a_key_for_dropout_alone_too():
    layer = nnx.bridge.to_linen(layers.QRNN, 4, 6, num_layers=2, dropout=0.3)
    variables = layer.init({"params": jax.random.key(0), "dropout": jax.random.key(1)}, X)
    with pytest.raises(errors.InvalidRngError, match='needs PRNG for "dropout"'):
        layer.apply(variables, X)


@pytest.mark.parametrize("name", ["IndRNN", "QRNNLayer", "QRNN"])
def test_view_info_describes_zoneout(name):
    assert "zoneout uses its mean" in nnx.view_info(build(name))


def initializers_of(name):
    kinds = getattr(layers, "QRNNLayer" if name == "QRNN" else name).__mro__
    keywords = {key for kind in kinds for key in inspect.signature(kind.__init__).parameters}
    return sorted(key for key in keywords if key.endswith("_init"))


@with_own_parameters
def test_initializers_may_carry_a_partitioning(name):
    arguments, options = LAYERS[name]
    half = nnx.initializers.constant(0.5)

    def made(initializer):
        given = dict.fromkeys(initializers_of(name), initializer)
        return getattr(layers, name)(*arguments, **options, **given, rngs=nnx.Rngs(0))

    expected = made(half)(X)
    with jax.set_mesh(cpu_mesh("Auto", p=1)):
        layer = made(nnx.with_partitioning(half, ("p",)))
        specs = nnx.get_partition_spec(nnx.state(layer, nnx.Param))
        assert set(jax.tree.leaves(specs)) == {P("p")}
        assert_trees_close(layer(X), expected)


@with_own_parameters
def test_bad_sources_of_initial_values_are_named(name):
    arguments, options = LAYERS[name]
    with pytest.raises(TypeError, match=r"rngs must be an nnx\.Rngs, .* got 0"):
        getattr(layers, name)(*arguments, **options, rngs=0)
    for keyword in initializers_of(name):
        with pytest.raises(TypeError, match=f"{keyword} must be a function .* got 0.0"):
            getattr(layers, name)(*arguments, **options, **{keyword: 0.0}, rngs=nnx.Rngs(0))


@pytest.mark.parametrize("name", [name for name in RECURRENT if name != "RNN"])
def test_a_batch_size_is_no_input_shape(name):
    with pytest.raises(
        TypeError, match=r"input_shape must be a shape, such as \(batch, 4\), got 2"
    ):
        build(name).initialize_carry(2)


@pytest.mark.parametrize("name", RECURRENT)
def test_a_layer_that_is_taken_for_a_cell_says_so(name):
    with pytest.raises(TypeError, match=f"{name} is a whole recurrent layer"):
        nnx.RNN(build(name))(X)
    with pytest.raises(TypeError, match="Bidirectional is a whole recurrent layer"):
        nnx.RNN(layers.Bidirectional(build(name), build(name)))(X)
    assert "num_feature_axes" not in dict(inspect.getmembers(build(name)))


@pytest.mark.parametrize("name", [*RECURRENT, "one tap"])
def test_orbax_restores_a_carry(name, tmp_path):
    layer = layers.CausalConv(4, 1, rngs=nnx.Rngs(0)) if name == "one tap" else build(name)
    layer.eval()
    carry, _ = layer(X[:, :3], return_carry=True)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "carry", {"carry": carry, "step": 3})
        checkpointer.wait_until_finished()
        empty = {"carry": layer.initialize_carry((2, 4)), "step": 0}
        restored = checkpointer.restore(tmp_path / "carry", empty)["carry"]
    assert_close(layer(X[:, 3:], initial_carry=restored), layer(X)[:, 3:], 1e-5)
