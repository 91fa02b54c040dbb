"""The potential under JAX's transforms, and as a layer."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jax_ext
from jax_ext.nnx import GMMPotential
from mixtures import NAMES, mixture
from problems import assert_trees_close
from subjects import stack

CASE = mixture((4, 2, 3), 5, channel_axis=1, sigma=0.5)


def op(operands, implementation="kernel"):
    return jax_ext.gmm_potential(**operands, channel_axis=1, implementation=implementation)


def loss(operands, implementation="kernel"):
    f, f_prime = op(operands, implementation)
    return jnp.sin(f).sum() + jnp.cos(f_prime).sum()


def score_matching(operands, implementation="kernel"):
    score = jax.grad(lambda x: op(operands | {"x": x}, implementation)[0].sum())(operands["x"])
    return ((score - 1) ** 2).sum()


def naive(operands):
    x, weight, mu, sigma = (jnp.asarray(operands[name]) for name in NAMES)
    z = (x[..., None] - mu[None, None, None]) / sigma[None, :, None, None]
    terms = weight[None, :, None] * jnp.exp(-(z**2) / 2)
    total, sigma = terms.sum(-1), sigma[None, :, None]
    return -jnp.log(total / sigma / (2 * jnp.pi) ** 0.5), (terms * z).sum(-1) / total / sigma


@pytest.mark.parametrize("mapped", NAMES)
def test_vmap_in_plain_jax(mapped):
    members = [{mapped: CASE.operands[mapped] * np.float32(s)} for s in (1, 0.8, 1.3)]

    def run(member, implementation):
        return jax.value_and_grad(loss)(CASE.operands | member, implementation)

    mapped_run = jax.jit(jax.vmap(functools.partial(run, implementation="xla"), -1))
    looped = stack([run(member, "kernel") for member in members])
    assert_trees_close(mapped_run(stack(members, -1)), looped)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(implementation, outer):
    def reference(operands):
        f, f_prime = naive(operands)
        return jnp.sin(f).sum() + jnp.cos(f_prime).sum()

    actual = jax.jit(outer(jax.grad(functools.partial(loss, implementation=implementation))))
    assert_trees_close(actual(CASE.operands), jax.jit(jax.hessian(reference))(CASE.operands), 1e-4)


@pytest.mark.parametrize("derivative", [jax.grad, jax.hessian])
def test_score_matching(implementation, derivative):
    expected = jax.jit(derivative(lambda xs: ((naive(xs)[1] - 1) ** 2).sum()))(CASE.operands)
    actual = jax.jit(derivative(functools.partial(score_matching, implementation=implementation)))
    assert_trees_close(actual(CASE.operands), expected, 1e-4)


def score_of_one_example(operands):
    """As users write it when their energy takes a single example."""
    score = jax.vmap(jax.grad(lambda x: op(operands | {"x": x[None]})[0].sum()))(operands["x"])
    return ((score - 1) ** 2).sum()


@pytest.mark.parametrize(
    "loss", [score_matching, score_of_one_example, jax.checkpoint(score_matching)]
)
def test_score_matching_takes_one_call_of_each_kernel(loss):
    compiled = jax.jit(jax.grad(loss)).lower(CASE.operands).compile()
    calls = re.findall(r'custom_call_target="jax_ext_potential_(\w+)_v1"', compiled.as_text())
    assert calls == ["forward", "backward"]
    assert " while(" not in compiled.as_text()
    expected = jax.jit(jax.grad(lambda xs: ((op(xs)[1] - 1) ** 2).sum()))(CASE.operands)
    assert_trees_close(compiled(CASE.operands), expected)


def test_a_gradient_does_not_depend_on_whether_a_score_was_taken_before():
    case = mixture((1, 2, 7), 5, channel_axis=1)
    jax.grad(loss)(case.operands)
    expected = jax.grad(score_matching)(case.operands)
    assert_trees_close(jax.grad(lambda xs: ((op(xs)[1] - 1) ** 2).sum())(case.operands), expected)


def test_jvp(implementation):
    tangents = jax.tree.map(np.cos, CASE.operands)
    actual = jax.jvp(lambda x: op(x, implementation=implementation), [CASE.operands], [tangents])
    assert_trees_close(actual, jax.jvp(naive, [CASE.operands], [tangents]))


@pytest.mark.parametrize("loss", [loss, score_matching])
def test_memory_does_not_grow_with_n_times_k(implementation, loss):
    shapes = {"x": (16, 4, 2**15), "weight": (4, 1000), "mu": (1000,), "sigma": (4,)}
    types = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}
    gradient = jax.jit(jax.grad(functools.partial(loss, implementation=implementation)))
    temporary = gradient.lower(types).compile().memory_analysis().temp_size_in_bytes
    assert temporary < (8 if implementation == "kernel" else 60) * 4 * 2**21


def test_no_layout_is_transposed():
    assert "transpose" not in jax.jit(jax.grad(loss)).lower(CASE.operands).as_text()


def test_the_layers_stored_state_keeps_its_names_and_shapes():
    state = nnx.to_pure_dict(nnx.state(GMMPotential(3, 5, rngs=nnx.Rngs(0))))
    assert jax.tree.map(jnp.shape, state) == {"logits": (3, 5), "mu": (5,), "log_sigma": (3,)}


def test_the_layer_is_the_op(implementation):
    options = {"logits_init": nnx.initializers.normal(1), "implementation": implementation}
    layer, x = GMMPotential(2, 5, channel_axis=1, rngs=nnx.Rngs(0), **options), CASE.operands["x"]
    weight = jax.nn.softmax(layer.logits[...])
    operands = {"x": x, "weight": weight, "mu": np.linspace(-1, 1, 5), "sigma": np.full(2, 0.5)}
    assert_trees_close(layer(x), naive(operands))
    sigma = np.float32([0.2, 2])
    assert_trees_close(layer(x, sigma), naive(operands | {"sigma": sigma}))
    gradients = nnx.grad(lambda layer: (layer(x)[1] ** 2).sum())(layer)
    assert all(leaf.all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("components", [1, 2, 125])
def test_a_new_layer_is_a_density(components):
    f, _ = GMMPotential(1, components, rngs=nnx.Rngs(0))(jnp.linspace(-8, 8, 4001)[:, None])
    assert jnp.exp(-f).sum() * 0.004 == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GMMPotential(3, 4097, rngs=nnx.Rngs(0)), "components must be at most 4096"),
        (lambda: GMMPotential(3, 0, rngs=nnx.Rngs(0)), "components must be at least 1"),
        (lambda: GMMPotential(3, 2, rngs=nnx.Rngs(0))(np.ones((3, 2))), "3 features on axis 1"),
    ],
)
def test_the_layers_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_score_for_each_example_takes_the_memory_of_one_call():
    def memory(score):
        def loss(weight, x):
            def energy(x):
                return jax_ext.gmm_potential(x, weight, np.zeros(125), np.ones(48))[0].sum()

            return (score(energy)(x) ** 2).sum()

        compiled = (
            jax.jit(jax.grad(loss)).lower(jnp.ones((48, 125)), jnp.ones((1000, 48))).compile()
        )
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(lambda energy: jax.vmap(jax.grad(energy))) < 1.1 * memory(jax.grad)
