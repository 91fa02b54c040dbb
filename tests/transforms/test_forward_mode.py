"""`jvp` and what is built on it, and the derivatives of users' steps past the first."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree

import jax_ext
from cases.user_steps import CELLS
from problems import assert_close, assert_trees_close
from scans import assert_same, normal, operands_of, scanned
from subjects import (
    OUR_TARGETS,
    SUBJECTS,
    Subject,
    cpu_mesh,
    floats_of,
    has_loop,
    our_calls,
    specs_of,
)

pytestmark = pytest.mark.transforms
ours = functools.partial(jax_ext.scan, implementation="kernel")


def with_tangents(op, names=None):
    """From a call's arrays to its results and their tangents."""

    def run(arrays):
        moving = {name: arrays[name] for name in names or floats_of(arrays)}
        return jax.jvp(lambda moved: op(arrays | moved), [moving], [jax.tree.map(jnp.cos, moving)])

    return run


def in_plain_jax(subject, arrays, names=None):
    return jax.jit(with_tangents(Subject(subject.name, "xla"), names))(arrays)


def test_jvp_runs_on_the_kernels(subject):
    arrays = subject.draw(b=3, t=70, d=5)
    compiled = jax.jit(with_tangents(subject)).lower(arrays).compile()
    assert {name for name, _ in our_calls(compiled)} == {"forward"}
    assert has_loop(compiled) == subject.has_plain_tangents
    assert_trees_close(compiled(arrays), in_plain_jax(subject, arrays))


@pytest.mark.sanitize
@pytest.mark.parametrize("name", [x for x in SUBJECTS if not Subject(x).has_plain_tangents])
def test_tangents_match_a_cpus(name):
    subject = Subject(name)
    arrays = subject.draw(b=3, t=70, d=5)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = in_plain_jax(subject, arrays)
    assert_trees_close(jax.jit(with_tangents(subject))(arrays), expected)


def test_each_operand_may_move_alone(subject):
    arrays = subject.draw()
    for name in floats_of(arrays):
        assert_trees_close(
            with_tangents(subject, [name])(arrays), in_plain_jax(subject, arrays, [name])
        )


@pytest.mark.parametrize(
    "name", [name for name in SUBJECTS if not name.startswith(("complex", "user"))]
)
def test_tangents_in_bfloat16_are_rounded_once(name):
    subject = Subject(name)
    arrays = subject.draw(t=200, d=8)
    data = [name for name in floats_of(arrays) if "t" in subject.axes[name]]
    arrays |= {name: jnp.bfloat16(arrays[name]) for name in data}
    wide = arrays | {name: jnp.float32(arrays[name]) for name in data}
    moving = [{name: each[name] for name in data} for each in (arrays, wide)]
    actual, expected = (
        jax.jvp(lambda moved, own=own: subject(own | moved)[-1], [x], [x])[1]
        for own, x in zip((arrays, wide), moving, strict=True)
    )
    assert_close(jnp.float32(actual), expected, 4e-3)


def test_jacfwd_matches_jacrev(subject):
    arrays = subject.draw()
    forward, backward = (
        jax.jit(transform(lambda moved: subject(arrays | moved)))(floats_of(arrays))
        for transform in (jax.jacfwd, jax.jacrev)
    )
    assert_trees_close(forward, backward)


def test_a_linearised_call_runs_again_maps_and_transposes(subject):
    arrays = subject.draw()
    moving = floats_of(arrays)
    results, linear = jax.linearize(lambda moved: subject(arrays | moved), moving)
    tangents, expected = jax.tree.map(jnp.cos, moving), in_plain_jax(subject, arrays)[1]
    assert_trees_close(linear(tangents), expected)

    def scaled(tangents):
        pairs = jax.tree.map(lambda x: jnp.stack([3 * x, -2 * x], -1), tangents)
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(linear, -1)(pairs))

    assert_trees_close(scaled(tangents), expected, 2e-5)
    (gradients,) = jax.linear_transpose(scaled, moving)(jax.tree.map(jnp.cos, results))
    assert_trees_close(gradients, subject.expected(arrays)[1], 2e-5)


WRAPPERS = {
    "checkpoint": jax.checkpoint,
    "scan": lambda op: lambda x: lax.scan(lambda _, __: (op(x), None), op(x), length=2)[0],
    "cond": lambda op: lambda x: lax.cond(jax.tree.leaves(x)[0].any(), op, op, x),
    "while_loop": lambda op: (
        lambda x: lax.while_loop(lambda y: y[0] < 2, lambda y: (y[0] + 1, op(x)), (0, op(x)))[1]
    ),
}


@pytest.mark.pairwise
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_jvp_through_control_flow(subject, wrapper):
    arrays = subject.draw()
    actual = jax.jit(with_tangents(WRAPPERS[wrapper](subject)))(arrays)
    assert_trees_close(actual, in_plain_jax(subject, arrays))


def test_jvp_exports_with_symbolic_sizes(subject):
    arrays = subject.draw(b=3, t=40)
    shapes = {k: ",".join(a if a in "bt" else "_" for a in x) for k, x in subject.axes.items()}
    export = jax.export.export(jax.jit(with_tangents(subject)), disabled_checks=OUR_TARGETS)
    exported = export(jax.export.symbolic_args_specs(arrays, shapes))
    assert_trees_close(exported.call(arrays), in_plain_jax(subject, arrays))


def hessian_product(op, way):
    def run(arrays):
        def loss(moved):
            return sum(jnp.sin(result).sum() for result in op(arrays | moved))

        moving = floats_of(arrays)
        direction = jax.tree.map(jnp.cos, moving)
        if way == "forward":
            return jax.jvp(jax.grad(loss), [moving], [direction])[1]
        return jax.vjp(jax.grad(loss), moving)[1](direction)[0]

    return run


DERIVATIVES = {
    "jvp": with_tangents,
    "jvp of grad": functools.partial(hessian_product, way="forward"),
    "grad of grad": functools.partial(hessian_product, way="backward"),
}


@pytest.mark.pairwise
@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
@pytest.mark.parametrize("cut", "bt")
def test_derivatives_of_sharded_calls(subject, derivative, kind, cut):
    arrays, op = subject.draw(b=4, t=40), subject
    expected = jax.jit(DERIVATIVES[derivative](subject))(arrays)
    axes = {"b" if kind == "shard_map" else cut: "x"}
    specs = specs_of(subject.axes, **axes)
    if kind == "shard_map":
        op = jax.shard_map(op, in_specs=(specs,), out_specs=specs_of(subject.result_axes, **axes))
    with jax.set_mesh(cpu_mesh("Auto" if kind == "Auto" else "Explicit", x=4)):
        actual = jax.jit(DERIVATIVES[derivative](op))(jax.device_put(arrays, specs))
    assert_trees_close(actual, expected, 5e-5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["tanh", "sru", "rg_lru", "causal"])
def test_third_derivatives_match_differences_of_second_ones(name):
    op = Subject(name)
    arrays = op.draw(dtype="float64")
    start, unravel = ravel_pytree(floats_of(arrays))

    def loss(scale):
        return sum(jnp.sin(x).sum() for x in op(arrays | unravel(scale * start)))

    second = jax.jit(jax.jacfwd(jax.grad(loss)))
    expected = (second(1 + 1e-6) - second(1 - 1e-6)) / 2e-6
    for transform in (jax.jacfwd, jax.grad):
        assert_close(transform(second)(1.0), expected, 1e-6)


@pytest.mark.parametrize("taps", [1, 40])
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("activation", [None, "silu"])
@pytest.mark.parametrize("moving", ["x", "w", "bias"])
@pytest.mark.pairwise
def test_one_operand_of_a_filter_that_may_save_its_slopes(taps, derivative, activation, moving):
    arrays = {"x": normal(2, 50, 3), "w": normal(taps, 3) / 4, "bias": normal(3)}

    def derived(implementation):
        def op(moved):
            options = {"activation": activation, "implementation": implementation}
            return [jax_ext.causal_conv(**arrays | moved, **options)]

        return jax.jit(DERIVATIVES[derivative](op))({moving: arrays[moving]})

    assert_trees_close(derived("kernel"), derived("xla"), 2e-5)


def python_loop(f, state, xs):
    """`lax.scan` drops a step's `custom_jvp` from second derivatives."""
    ys = []
    for step in range(len(jax.tree.leaves(xs)[0])):
        state, y = f(state, jax.tree.map(operator.itemgetter(step), xs))
        ys.append(y)
    return state, jax.tree.map(lambda *steps: jnp.stack(steps), *ys)


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("name", [name for name in CELLS if name != "advantage"])
def test_real_cells_have_the_derivatives_of_a_loop(name, derivative):
    leaves, tree = jax.tree.flatten(operands_of(name, steps=10))

    def derived(scan):
        def op(arrays):
            operands = tree.unflatten(arrays[at] for at in range(len(leaves)))
            return jax.tree.leaves(scanned(scan, CELLS[name].step)(*operands))

        return jax.jit(DERIVATIVES[derivative](op))(dict(enumerate(leaves)))

    assert_same(derived(ours), derived(python_loop), 1e-4)


@jax.custom_vjp
def _clipped(x):
    return x


_clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))

STEPS = {
    "a Hessian that is not symmetric": lambda w, h, x: (
        jnp.tanh(w * lax.stop_gradient(h + x) + h * x),
        h,
    ),
    "states that are outputs": lambda w, h, x: (h := jnp.tanh(w * h + x), h),
    "an input for each row": lambda w, h, x: (jnp.sin(w * h) * x[:, :1], h * h),
    "a state that is cut": lambda w, h, x: (jnp.sin(w * h[:, ::-1][:, ::-1] + x), h[:, :2] ** 2),
    "a decay for each row": lambda w, h, x: (jnp.tanh(w[:3, None] * h + x), h),
    "a parameter of size 1": lambda w, h, x: (jnp.tanh(w[:1] * h + x), h),
    "an input for each step": lambda w, h, x: (jnp.tanh(w * h + x[0, :1]), h),
    "no outputs": lambda w, h, x: (jnp.sin(w * h + x), None),
    "an input that is not read": lambda w, h, x: (jnp.sin(w * h), h),
}


def of_step(step, derivative, scan):
    def op(arrays):
        return jax.tree.leaves(scanned(scan, step)(arrays["w"], arrays["h"], arrays["x"]))

    arrays = {"w": 0.9 + 0.1 * normal(4), "h": normal(3, 4), "x": normal(21, 3, 4) / 2}
    return jax.jit(DERIVATIVES[derivative](op))(arrays)


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("name", STEPS)
def test_forms_of_steps(name, derivative):
    assert_same(*(of_step(STEPS[name], derivative, scan) for scan in (ours, lax.scan)), 1e-4)


def test_a_rule_that_clips_has_second_derivatives_but_no_tangents():
    def step(w, h, x):
        return jnp.sin(_clipped(w * h + x)), h

    assert_same(*(of_step(step, "grad of grad", scan) for scan in (ours, lax.scan)), 1e-4)
    with pytest.raises(TypeError, match="forward-mode autodiff"):
        of_step(step, "jvp", ours)


def test_the_largest_state_has_tangents():
    def tangents(scan):
        def run(xs):
            init = [jnp.full(3, n / 16) for n in range(16)]
            return scan(lambda h, x: ([jnp.sin(h[-1] + x), *h[:-1]], h[7]), init, xs)

        return jax.jvp(run, [normal(40, 3)], [normal(40, 3, seed=1)])

    assert_same(tangents(ours), tangents(lax.scan))


@pytest.mark.usefixtures("x64")
def test_solvers_invert_a_recurrence_and_differentiate_its_inverse():
    """Newton's method finds the inputs that give some outputs."""
    x, u = normal(2, 12, 3, dtype="f8") / 2, np.float64([0.5, -0.3, 0.8])
    op = functools.partial(jax_ext.indrnn, activation="tanh")

    def solve_linear(matvec, y):
        return jax.scipy.sparse.linalg.gmres(matvec, y, tol=1e-12, restart=72)[0]

    def newton(f, guess):
        def improved(_, x):
            residual, linear = jax.linearize(f, x)
            return x - solve_linear(linear, residual)

        return lax.fori_loop(0, 8, improved, guess)

    def inverse(y, u):
        return lax.custom_root(lambda x: op(x, u) - y, jnp.zeros_like(y), newton, solve_linear)

    def by_hand(y, u):
        return jnp.arctanh(y) - u[None, None] * jnp.pad(y[:, :-1], [(0, 0), (1, 0), (0, 0)])

    pairs = (jax.jvp(f, [op(x, u), u], [x, u]) for f in (inverse, by_hand))
    assert_trees_close(*pairs, 1e-8)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize(
    "op",
    [
        functools.partial(jax_ext.indrnn, activation="tanh"),
        lambda x, u, **options: jax_ext.causal_conv(x, jnp.stack([u, u]), **options),
    ],
    ids=["indrnn", "causal_conv"],
)
def test_a_root_with_a_dense_solve_has_a_gradient(op, jacobian):
    def root(u, implementation):
        def f(h):
            return h - 0.3 * op(h.reshape(5, 3) + 1, u, implementation=implementation).ravel()

        def iterated(f, guess):
            return lax.fori_loop(0, 60, lambda _, h: h - f(h), guess)

        def dense(g, y):
            return jnp.linalg.solve(jacobian(g)(y), y)

        return lax.custom_root(f, jnp.ones(15), iterated, dense).sum()

    u = np.float32([0.5, -0.3, 0.8])
    assert_trees_close(*(jax.grad(root)(u, each) for each in ("kernel", "xla")), 1e-4)


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize(
    "options",
    [
        {"seq_lengths": 7},
        {"segment_ids": np.int32([0, 0, 1, 1, 1, 1, -1, 2, 2])},
        {"segment_ids": np.int32([0, 0, 1, 1, 1, 1, -1, 2, 2]), "num_segments": 3},
    ],
    ids=["lengths", "ids", "entries"],
)
def test_a_linear_recurrence_with_padding_transposes(options, implementation):
    op = functools.partial(jax_ext.linear_scan, 0.5, implementation=implementation, **options)
    b = normal(9, 8)
    assert_trees_close(jax.linear_transpose(op, b)(b), jax.vjp(op, b)[1](b), 1e-6)


def test_a_padded_step_transposes_in_what_it_closes_over(implementation):
    xs, w = normal(9, 2, 3), normal(3, 8)

    def op(w):
        def step(h, x):
            return (0.5 * h + x @ w,) * 2

        options = {"seq_lengths": [9, 4], "implementation": implementation}
        return jax_ext.scan(step, jnp.zeros((2, 8)), xs, **options)[1]

    assert_trees_close(jax.linear_transpose(op, w)(op(w)), jax.vjp(op, w)[1](op(w)), 1e-6)


def test_forward_mode_adds_nothing_to_what_a_gradient_keeps():
    x, u = normal(2, 64, 32), normal(32)
    _, pull_back = jax.vjp(jax_ext.indrnn, x, u)
    assert [leaf.shape for leaf in jax.tree.leaves(pull_back)].count(x.shape) == 1
