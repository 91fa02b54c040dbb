"""Every op under every transform, on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree

from problems import assert_close, assert_trees_close
from subjects import (
    OUR_TARGETS,
    SUBJECTS,
    Subject,
    floats_of,
    has_loop,
    our_calls,
    stack,
    with_gradients,
)

pytestmark = pytest.mark.transforms


def assert_one_launch_of_each_pass(compiled):
    assert sorted(name for name, _ in our_calls(compiled)) == ["backward", "forward"]
    assert not has_loop(compiled)


def subsets(name):
    """Each array alone, a pair, and all."""
    arrays = tuple(Subject(name).axes)
    return [(name, mapped) for mapped in (*zip(arrays), arrays[:2], arrays)]


@pytest.mark.parametrize(
    ("name", "mapped"),
    [case for name in SUBJECTS for case in subsets(name)],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_vmap_gives_each_members_results_and_gradients_in_one_launch(name, mapped):
    subject = Subject(name)
    shared, *drawn = (subject.draw(seed=seed) for seed in range(4))
    members = [{key: each[key] for key in mapped} for each in drawn]
    # The mapped axis differs from array to array, and from case to case.
    axes = {key: (len(mapped) + len(key)) % (shared[key].ndim + 1) for key in mapped}
    stacked = {key: stack([each[key] for each in members], axes[key]) for key in mapped}

    run = jax.vmap(lambda shared, own: with_gradients(subject)(shared | own), (None, axes))
    compiled = jax.jit(run).lower(shared, stacked).compile()
    assert_one_launch_of_each_pass(compiled)
    looped = stack([subject.expected(shared | member) for member in members])
    assert_trees_close(compiled(shared, stacked), looped)


def test_an_ensemble_over_a_batch_of_examples(subject):
    """The gradient is taken outside both maps, so each array's is summed over the other's."""
    first, second, *_ = subject.axes
    shared, *drawn = (subject.draw(seed=seed) for seed in range(6))
    outer, inner = [x[first] for x in drawn[:2]], [x[second] for x in drawn[2:]]

    def nested(arrays):
        inside = jax.vmap(subject, ({key: 0 if key == second else None for key in arrays},))
        return jax.vmap(inside, ({key: 0 if key == first else None for key in arrays},))(arrays)

    arrays = shared | {first: np.stack(outer), second: np.stack(inner)}
    compiled = jax.jit(with_gradients(nested)).lower(arrays).compile()
    assert_one_launch_of_each_pass(compiled)
    results, gradients = stack(
        [stack([subject.expected(shared | {first: a, second: b}) for b in inner]) for a in outer]
    )
    summed = {key: d.sum({first: 1, second: 0}.get(key, (0, 1))) for key, d in gradients.items()}
    assert_trees_close(compiled(arrays), (results, summed))


SECOND_DERIVATIVES = {
    "grad of grad": lambda f, x, v: jax.grad(lambda x: jax.grad(f)(x) @ v)(x),
    "jvp of grad": lambda f, x, v: jax.jvp(jax.grad(f), [x], [v])[1],
    "hessian": lambda f, x, v: jax.hessian(f)(x) @ v,
    "grad of jvp": lambda f, x, v: jax.grad(lambda x: jax.jvp(f, [x], [v])[1])(x),
    "jacfwd of jacfwd": lambda f, x, v: jax.jacfwd(jax.jacfwd(f))(x) @ v,
    "jacrev of jacrev": lambda f, x, v: jax.jacrev(jax.jacrev(f))(x) @ v,
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("way", SECOND_DERIVATIVES)
def test_second_derivatives_match_differences_of_gradients(subject, way):
    arrays = subject.draw(b=3, t=7, dtype="float64")
    start, unravel = ravel_pytree(floats_of(arrays))
    direction = np.random.default_rng(0).normal(size=start.shape)

    def loss(values):
        return sum(jnp.sin(result).sum() for result in subject(arrays | unravel(values)))

    ahead, behind = map(jax.jit(jax.grad(loss)), [start + e * direction for e in (1e-6, -1e-6)])
    derivative = jax.jit(lambda x, v: SECOND_DERIVATIVES[way](loss, x, v))
    compiled = derivative.lower(start, direction).compile()
    assert has_loop(compiled) == subject.has_plain_tangents
    product = compiled(start, direction)
    assert_trees_close(unravel(product), unravel((ahead - behind) / 2e-6), 1e-6)
    assert all(np.any(part) for part in unravel(product).values())


def test_jacrev_matches_the_plain_jax_jacfwd(subject):
    arrays = subject.draw()

    def jacobian(transform, op):
        return jax.jit(transform(lambda moved: op(arrays | moved)))(floats_of(arrays))

    plain = Subject(subject.name, "xla")
    assert_trees_close(jacobian(jax.jacrev, subject), jacobian(jax.jacfwd, plain))


def in_scan(op):
    def run(arrays):
        twice = jax.tree.map(lambda x: jnp.stack([x, x]), arrays)
        _, results = lax.scan(lambda _, each: (None, op(each)), None, twice)
        return tuple(result.mean(0) for result in results)

    return run


def in_cond(op):
    def run(arrays):
        is_taken = jnp.isfinite(next(iter(arrays.values()))).all()
        types = jax.eval_shape(op, arrays)
        return lax.cond(is_taken, op, lambda _: jax.tree.map(jnp.zeros_like, types), arrays)

    return run


def in_while_loop(run):
    """JAX cannot reverse a `while_loop`, so the gradient is taken inside it."""

    def looped(arrays):
        def body(state):
            count, arrays, _ = state
            return count + 1, lax.optimization_barrier(arrays), run(arrays)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, arrays))
        return lax.while_loop(lambda state: state[0] < 3, body, (0, arrays, zeros))[2]

    return looped


WRAPPERS = {
    "checkpoint": lambda op: with_gradients(jax.checkpoint(op)),
    "scan": lambda op: with_gradients(in_scan(op)),
    "checkpoint in scan": lambda op: with_gradients(in_scan(jax.checkpoint(op))),
    "cond": lambda op: with_gradients(in_cond(op)),
    "while_loop": lambda op: in_while_loop(with_gradients(op)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_control_flow_and_checkpoints(subject, wrapper):
    arrays = subject.draw()
    compiled = jax.jit(WRAPPERS[wrapper](subject)).lower(arrays).compile()
    assert {name for name, _ in our_calls(compiled)} == {"forward", "backward"}
    assert_trees_close(compiled(arrays), subject.expected(arrays))


def test_donated_buffers(subject):
    arrays = subject.draw()
    donated = jax.tree.map(jnp.array, floats_of(arrays))
    run = jax.jit(lambda donated: with_gradients(subject)(arrays | donated), donate_argnums=0)
    assert_trees_close(run(donated), subject.expected(arrays))
    assert all(array.is_deleted() for array in donated.values())


def test_eager_calls(subject):
    arrays = subject.draw()
    assert_trees_close(with_gradients(subject)(arrays), subject.expected(arrays))


@pytest.mark.pairwise
@pytest.mark.parametrize("sizes", ["fixed", "symbolic"])
def test_an_export_round_trips(subject, implementation, sizes):
    arrays = subject.draw()
    types = jax.eval_shape(lambda: arrays)
    if sizes == "symbolic":
        shapes = {k: ",".join(a if a in "bt" else "_" for a in x) for k, x in subject.axes.items()}
        types = jax.export.symbolic_args_specs(arrays, shapes)
    run = jax.jit(with_gradients(Subject(subject.name, implementation)))
    stored = jax.export.export(run, disabled_checks=OUR_TARGETS)(types).serialize()
    loaded = jax.export.deserialize(stored)

    assert ("custom_call @jax_ext" in loaded.mlir_module()) == (implementation == "kernel")
    others = [subject.draw(b=1, t=1), subject.draw(b=3, t=300)] if sizes == "symbolic" else []
    for each in (arrays, *others):
        assert_trees_close(loaded.call(each), subject.expected(each))


def test_an_exported_call_can_be_differentiated(subject):
    arrays = subject.draw()
    exported = jax.export.export(jax.jit(subject), disabled_checks=OUR_TARGETS)(arrays)
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1))
    for name, gradient in jax.jit(with_gradients(loaded.call))(arrays)[1].items():
        assert_close(gradient, subject.expected(arrays)[1][name], 1e-5, name)


@pytest.mark.pairwise
def test_a_pull_back_transposes_to_the_forward_derivative(subject, implementation):
    arrays = subject.draw()
    if "zoneout_mask" in arrays:
        arrays["zoneout_mask"] = np.float32(arrays["zoneout_mask"] * 0.9)
    moving, op = floats_of(arrays), Subject(subject.name, implementation)
    tangents = jax.tree.map(np.cos, moving)

    @jax.jit
    def transposed(moving):
        results, pull_back = jax.vjp(lambda moved: op(arrays | moved), moving)
        return jax.linear_transpose(pull_back, results)((tangents,))[0]

    plain = Subject(subject.name, "xla")
    forward = jax.jit(lambda x: jax.jvp(lambda moved: plain(arrays | moved), [x], [tangents])[1])
    assert_trees_close(transposed(moving), forward(moving))


@pytest.mark.parametrize("donates", [False, True])
@pytest.mark.parametrize("looped", [False, True])
def test_results_may_replace_their_operands_in_a_stack(subject, donates, looped):
    """As in a stacked decoding cache. XLA would like to give the two the same memory."""
    members = [subject.draw(b=8, t=4, d=128, seed=seed) for seed in range(3)]
    # Each result replaces the operands that have its shape.
    replaced = {
        name: subject.result_axes.index(axes)
        for name, axes in subject.axes.items()
        if name in floats_of(members[0]) and axes in subject.result_axes
    }

    def update(index, stacked):
        results = subject({name: x[index] for name, x in stacked.items()})
        return stacked | {k: stacked[k].at[index].set(results[n]) for k, n in replaced.items()}

    def run(stacked):
        if looped:
            return lax.fori_loop(0, 3, update, stacked)
        return update(2, update(1, update(0, stacked)))

    actual = jax.jit(run, donate_argnums=[0] * donates)(jax.device_put(stack(members)))
    expected = stack(list(map(jax.jit(subject), members)))
    for name, index in replaced.items():
        assert_close(actual[name], expected[index], 1e-6, name)


def test_gradients_may_replace_their_cotangents_in_a_stack(subject):
    arrays = subject.draw(b=8, t=4, d=128)
    name = next(k for k in floats_of(arrays) if subject.axes[k] in ("btd", "bd"))
    index = subject.result_axes.index(subject.axes[name])

    def gradient(cotangent):
        return jax.vjp(lambda x: subject(arrays | {name: x})[index], arrays[name])[1](cotangent)[0]

    cotangents = np.stack([np.cos(n + arrays[name]) for n in range(3)])
    run = jax.jit(lambda x: x.at[1].set(gradient(x[1])), donate_argnums=0)
    assert_close(run(jnp.array(cotangents))[1], jax.jit(gradient)(cotangents[1]), 1e-6)
