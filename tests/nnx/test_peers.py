"""Our layers against their authors', with weights moved as docs/porting.md says.

Each test skips unless its package is installed. sru 2.6 does not import with torch 2.16:

    pip install recurrentgemma sru transformers 'torch==2.8.*' setuptools
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jax_ext.nnx import RGLRU, SRU, Mamba, load_torch_state
from problems import assert_trees_close, with_bare_carry

pytestmark = pytest.mark.usefixtures("standard_promotion")

RNG = np.random.default_rng(0)
X, D_OUTPUT = RNG.normal(size=(2, 3, 40, 8)).astype(np.float32)
START, D_CARRY = RNG.normal(size=(2, 3, 8)).astype(np.float32)


def with_gradients(run, weights, x):
    results, pull_back = jax.vjp(run, weights, x, START)
    return results, pull_back((D_CARRY, D_OUTPUT))


def filled(layer, parameters):
    layer = nnx.clone(layer)
    nnx.update(layer, parameters)
    return layer


def test_recurrentgemmas_rg_lru(implementation):
    theirs = pytest.importorskip("recurrentgemma.jax.layers").RGLRU(width=8, num_heads=2)
    ours = RGLRU(8, 2, implementation=implementation, return_carry=True, rngs=nnx.Rngs(0))
    positions = np.int32([range(40), range(5, 45), [*range(9, 26), 0, *range(22)]])
    weights = theirs.init(jax.random.key(0), jnp.asarray(X), jnp.asarray(positions))["params"]
    weights = jax.tree.map(lambda w: w + np.float32(RNG.normal(size=w.shape) / 4), weights)

    def run_theirs(weights, x, start):
        arguments = map(jnp.asarray, (x, positions, start))
        return theirs.apply({"params": weights}, *arguments)[::-1]

    def run_ours(weights, x, start):
        gates = weights["a_gate"], weights["input_gate"]
        parameters = {
            "kernel": jnp.stack([gate["w"] for gate in gates]),
            "bias": jnp.stack([gate["b"].ravel() for gate in gates]),
            "a_param": weights["a_param"],
        }
        starts = positions == 0
        options = {"segment_ids": starts.cumsum(-1), "reset_carry": starts[:, 0]}
        return with_bare_carry(filled(ours, parameters)(x, initial_carry=start, **options))

    assert_trees_close(with_gradients(run_ours, weights, X), with_gradients(run_theirs, weights, X))


@pytest.mark.filterwarnings("ignore:Running SRU on CPU")
@pytest.mark.parametrize("activation", [None, "tanh"])
@pytest.mark.parametrize(("in_features", "rescale"), [(8, True), (8, False), (5, True)])
def test_the_sru_packages_cell(implementation, activation, in_features, rescale):
    torch, sru = pytest.importorskip("torch"), pytest.importorskip("sru")
    torch.manual_seed(0)
    options = {"rescale": rescale, "highway_bias": -1.0}
    theirs = sru.SRUCell(in_features, 8, use_tanh=bool(activation), **options)
    options |= {"activation": activation, "implementation": implementation, "return_carry": True}
    ours = SRU(in_features, 8, **options, rngs=nnx.Rngs(0))

    def run_ours(weights, x, start):
        blocks = weights["weight"].reshape(in_features, 8, -1).mT
        parameters = {
            "projection": {"kernel": blocks[:, :3].reshape(in_features, -1)},
            "v": weights["weight_c"].reshape(2, 8),
            "bias": weights["bias"].reshape(2, 8),
        }
        if in_features != 8:
            parameters["skip_projection"] = {"kernel": blocks[:, 3]}
        return filled(ours, parameters)(x, initial_carry=start)

    x = X[..., :in_features]
    leaves = (
        dict(theirs.named_parameters()),
        *(torch.tensor(a).requires_grad_() for a in (x, START)),
    )
    output, carry = theirs(leaves[1].transpose(0, 1), leaves[2])
    results = carry, output.transpose(0, 1)
    torch.autograd.backward(results, [*map(torch.tensor, (D_CARRY, D_OUTPUT))])
    weights, expected = jax.tree.map(
        lambda tensor: tensor.detach().numpy(),
        (leaves[0], (results, jax.tree.map(lambda leaf: leaf.grad, leaves))),
    )
    assert_trees_close(with_gradients(run_ours, weights, x), expected)


@pytest.mark.parametrize("has_biases", [False, True])
def test_hugging_faces_mamba_mixer(has_biases, implementation):
    modeling = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    torch = pytest.importorskip("torch")
    biases = {"use_bias": not has_biases, "use_conv_bias": has_biases}
    config = modeling.MambaConfig(hidden_size=8, state_size=5, time_step_rank=2, **biases)
    torch.manual_seed(0)
    theirs, x = modeling.MambaMixer(config, 0), torch.tensor(X, requires_grad=True)
    for weights in theirs.parameters():
        weights.data += torch.randn_like(weights) / 4
    y = theirs(x)
    y.backward(torch.tensor(D_OUTPUT))

    ours = Mamba(
        8, state_size=5, dt_rank=2, **biases, implementation=implementation, rngs=nnx.Rngs(0)
    )
    d_theirs = nnx.clone(ours)
    load_torch_state(ours, theirs.state_dict())
    load_torch_state(d_theirs, {name: each.grad for name, each in theirs.named_parameters()})
    outputs, pull_back = jax.vjp(lambda layer, x: layer(x), ours, X)
    assert_trees_close(outputs, y.detach().numpy())
    assert_trees_close(pull_back(jnp.asarray(D_OUTPUT)), (d_theirs, x.grad.numpy()), 1e-4)

    carry = ours.initialize_carry((3, 8))
    for step in range(12):
        carry, decoded = ours(X[:, step : step + 1], initial_carry=carry, return_carry=True)
        assert_trees_close(decoded[:, 0], y[:, step].detach().numpy())
