"""Our layers against their authors', with weights and carries moved as docs/porting.md says.

Each test skips unless its package is installed. sru 2.6 does not import with torch 2.16:

    pip install minGRU-pytorch recurrentgemma sru transformers 'torch==2.8.*' setuptools
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.traverse_util import flatten_dict

from jax_ext.nnx import RGLRU, SRU, CausalConv, Mamba, MinGRU, RowConv, load_torch_state
from problems import assert_trees_close, with_bare_carry

pytestmark = [
    pytest.mark.usefixtures("standard_promotion"),
    pytest.mark.filterwarnings("ignore:Running SRU on CPU"),
]

X, START = (np.random.default_rng(0).normal(size=s).astype("f") for s in [(3, 40, 8), (3, 8)])
POSITIONS = np.int32([range(40), range(5, 45), [*range(9, 26), 0, *range(22)]])
SEGMENTS = {"segment_ids": (POSITIONS == 0).cumsum(-1), "reset_carry": POSITIONS[:, 0] == 0}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def noise_like(tree):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda each: np.float32(rng.normal(size=each.shape) / 4), tree)


def loaded(layer, state):
    layer = nnx.clone(layer)
    load_torch_state(layer, state)
    return layer


def from_torch(module, run, *inputs):
    """The state, the results, and the gradients of the state and the inputs."""
    import torch

    weights = dict(module.named_parameters())
    for name, noise in noise_like(weights).items():
        weights[name].data = torch.tensor(noise)
    inputs = [torch.tensor(each, requires_grad=True) for each in inputs]
    results = run(*inputs)
    torch.autograd.backward(results, jax.tree.map(torch.tensor, noise_like(results)))
    d_state = module.state_dict() | {name: each.grad for name, each in weights.items()}
    results = jax.tree.map(lambda each: each.detach().numpy(), results)
    return module.state_dict(), results, d_state, [each.grad.numpy() for each in inputs]


def from_linen(module, run, *inputs):
    """As `from_torch`. `run` takes the bound module first."""
    inputs = [jnp.asarray(each) for each in inputs]
    weights = noise_like(module.init(jax.random.key(0), inputs[0], jnp.asarray(POSITIONS)))
    results, pull_back = jax.vjp(lambda w, *xs: run(module.bind(w), *xs), weights, *inputs)
    d_weights, *d_inputs = pull_back(noise_like(results))
    state, d_state = (flatten_dict(each["params"], sep=".") for each in (weights, d_weights))
    return state, results, d_state, d_inputs


def assert_matches(theirs, layer, run, *inputs):
    """Loading only rearranges, so it takes their gradients to ours too."""
    state, expected, d_state, d_inputs = theirs
    results, pull_back = jax.vjp(run, loaded(layer, state), *inputs)
    assert_trees_close(results, expected)
    assert_trees_close(pull_back(noise_like(results)), (loaded(layer, d_state), *d_inputs))


def run_rg_lru(layer, x, start):
    return with_bare_carry(layer(x, initial_carry=start, return_carry=True, **SEGMENTS))


def test_recurrentgemmas_rg_lru_in_jax(implementation):
    module = pytest.importorskip("recurrentgemma.jax.layers").RGLRU(width=8, num_heads=2)
    theirs = from_linen(module, lambda f, x, h: f(x, jnp.asarray(POSITIONS), h)[::-1], X, START)
    ours = RGLRU(8, 2, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(theirs, ours, run_rg_lru, X, START)


def test_recurrentgemmas_rg_lru_in_torch(implementation, torch):
    module = pytest.importorskip("recurrentgemma.torch.layers").RGLRU(width=8, num_heads=2)
    theirs = from_torch(module, lambda x, h: module(x, torch.tensor(POSITIONS), h)[::-1], X, START)
    ours = RGLRU(8, 2, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(theirs, ours, run_rg_lru, X, START)


def test_hugging_faces_rg_lru(implementation, torch):
    modeling = pytest.importorskip("transformers.models.recurrent_gemma.modeling_recurrent_gemma")
    config = modeling.RecurrentGemmaConfig(lru_width=8, num_attention_heads=2)
    module = modeling.RecurrentGemmaRglru(config)

    def run(x, start):
        module.recurrent_states = start
        y = module(x, torch.tensor(POSITIONS))
        return module.recurrent_states, y

    ours = RGLRU(8, 2, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(from_torch(module, run, X, START), ours, run_rg_lru, X, START)


def test_recurrentgemmas_conv1d(implementation):
    module = pytest.importorskip("recurrentgemma.jax.layers").Conv1D(width=8, temporal_width=4)

    def run_theirs(f, x):
        y, cache = f(x, jnp.asarray(POSITIONS))
        return y, f(x[:, :1], jnp.asarray(POSITIONS[:, -1:] + 1), cache)[::-1]

    def run_ours(layer, x):
        carry, y = layer(x, segment_ids=SEGMENTS["segment_ids"])
        return y, layer(x[:, :1], initial_carry=carry)

    ours = CausalConv(8, 4, return_carry=True, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(from_linen(module, run_theirs, X), ours, run_ours, X)


@pytest.mark.parametrize(("taps", "bias"), [(1, True), (4, True), (8, False)])
def test_a_conv1d_that_looks_back(implementation, torch, taps, bias):
    module = torch.nn.Conv1d(8, 8, taps, groups=8, padding=taps - 1, bias=bias)
    theirs = from_torch(module, lambda x: module(x.mT).mT[:, :40], X)
    ours = CausalConv(8, taps, use_bias=bias, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(theirs, ours, CausalConv.__call__, X)


def test_a_conv1d_that_looks_ahead(implementation, torch):
    module = torch.nn.Conv1d(8, 8, 4, groups=8, padding=3, bias=False)
    theirs = from_torch(module, lambda x: module(x.mT).mT[:, -40:], X)
    ours = RowConv(8, 3, implementation=implementation, rngs=nnx.Rngs(0))
    assert_matches(theirs, ours, RowConv.__call__, X)


@pytest.mark.parametrize("steps", [1, 12], ids=["sequential", "log_space"])
def test_lucidrains_min_gru(implementation, torch, steps):
    module = pytest.importorskip("minGRU_pytorch").minGRU(8)

    def run(x, start):
        y, carry = module(x, start[:, None], return_next_prev_hidden=True)
        return carry[:, 0], y

    inputs = X[:, :steps], np.abs(START)  # They take the state's logarithm.
    options = {"positive": True, "use_bias": False, "return_carry": True}
    ours = MinGRU(8, 8, **options, implementation=implementation, rngs=nnx.Rngs(0))
    theirs = from_torch(module, run, *inputs)
    assert_matches(theirs, ours, lambda layer, x, h: layer(x, initial_carry=h), *inputs)


@pytest.mark.parametrize("activation", [None, "tanh"])
@pytest.mark.parametrize(("in_features", "rescale"), [(8, True), (8, False), (5, True)])
def test_the_sru_packages_cell(implementation, torch, activation, in_features, rescale):
    options = {"rescale": rescale, "highway_bias": -1.0}
    cell = pytest.importorskip("sru").SRUCell(in_features, 8, use_tanh=bool(activation), **options)
    options |= {"activation": activation, "time_major": True, "return_carry": True}
    ours = SRU(in_features, 8, **options, implementation=implementation, rngs=nnx.Rngs(0))
    inputs = X[..., :in_features].swapaxes(0, 1), START
    theirs = from_torch(cell, lambda x, c: cell(x, c)[::-1], *inputs)
    assert_matches(theirs, ours, lambda layer, x, c: layer(x, initial_carry=c), *inputs)


def test_the_sru_packages_stack_and_its_single_step(torch):
    stack = pytest.importorskip("sru").SRU(5, 8, num_layers=2)
    x = y = X[..., :5]
    for depth in range(2):
        ours = SRU(y.shape[-1], 8, rescale=False, time_major=True, rngs=nnx.Rngs(0))
        load_torch_state(ours, stack.state_dict(), prefix=f"rnn_lst.{depth}.")
        y = ours(y)
    assert_trees_close(y, stack(torch.tensor(x))[0].detach().numpy())

    y, c = stack.rnn_lst[1](torch.tensor(X[:, 0]), torch.tensor(START))
    assert_trees_close(ours.step(START, X[:, 0]), (c.detach().numpy(), y[0].detach().numpy()))


@pytest.mark.parametrize(
    ("in_features", "options", "named"),
    [
        (8, {"n_proj": 2}, "n_proj"),
        (8, {"layer_norm": True}, "no layer_norm"),
        (8, {"bidirectional": True}, "bidirectional=True"),
        (5, {"has_skip_term": False}, "has_skip_term=False"),
        (8, {"rescale": False}, "rescale=False"),
        (8, {"highway_bias": -2.0}, "highway_bias=-2.0"),
    ],
)
def test_the_sru_packages_other_options_are_named(in_features, options, named):
    cell = pytest.importorskip("sru").SRUCell(in_features, 8, **options)
    with pytest.raises(ValueError, match=named):
        load_torch_state(SRU(in_features, 8, rngs=nnx.Rngs(0)), cell.state_dict())


@pytest.mark.parametrize("has_biases", [False, True])
def test_hugging_faces_mamba_mixer(has_biases, implementation, torch):
    modeling = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    biases = {"use_bias": not has_biases, "use_conv_bias": has_biases}
    config = modeling.MambaConfig(hidden_size=8, state_size=5, time_step_rank=2, **biases)
    module = modeling.MambaMixer(config, 0)
    state, y, *_ = theirs = from_torch(module, module, X)
    ours = Mamba(
        8, state_size=5, dt_rank=2, **biases, implementation=implementation, rngs=nnx.Rngs(0)
    )
    assert_matches(theirs, ours, Mamba.__call__, X)

    ours, carry = loaded(ours, state), ours.initialize_carry((3, 8))
    for step in range(12):
        carry, decoded = ours(X[:, step : step + 1], initial_carry=carry, return_carry=True)
        assert_trees_close(decoded[:, 0], y[:, step])


def test_recurrentgemmas_initial_values():
    layers = pytest.importorskip("recurrentgemma.jax.layers")
    arguments = jax.random.key(0), jnp.ones((1, 2, 512)), jnp.arange(2)[None]
    gate = layers.RGLRU(512, 8).init(*arguments)["params"]["a_gate"]["w"]
    taps = layers.Conv1D(512, 16).init(*arguments)["params"]["w"]

    by_width = nnx.initializers.lecun_normal(batch_axis=0)
    small = nnx.initializers.variance_scaling(0.01, "fan_in", "normal")
    for theirs, build, matching, expected in [
        (gate, functools.partial(RGLRU, 512, 8), by_width, [0.044, 0.125, 0.044]),
        (taps, functools.partial(CausalConv, 512, 16), small, [0.025, 0.25, 0.025]),
    ]:
        ours = build(rngs=nnx.Rngs(0)), build(kernel_init=matching, rngs=nnx.Rngs(0))
        spreads = [theirs.std(), *(layer.kernel[...].std() for layer in ours)]
        np.testing.assert_allclose(spreads, expected, rtol=0.03)


def test_the_sru_packages_initial_values(torch):
    theirs = pytest.importorskip("sru").SRUCell(256, 256).weight.detach().view(-1, 3).std(0)
    ours = SRU(256, 256, rngs=nnx.Rngs(0))
    ours.projection.kernel[:, 256:] *= 0.5**0.5
    spreads = ours.projection.kernel[...].reshape(256, 3, 256).std((0, 2))
    np.testing.assert_allclose(spreads, theirs, rtol=0.01)
