"""Corners of JAX's transforms that test_transform_matrix.py does not reach."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import EVERYTHING, MASKED_CELLS, assert_close, assert_trees_close, problem
from subjects import Subject, floats_of, our_calls, stack

pytestmark = pytest.mark.transforms


def loss_of(op, **fixed):
    def loss(operands, options):
        carry, output = op(**operands, **options, **fixed, return_carry=True)
        return jnp.sin(output).sum() + jnp.cos(carry).sum()

    return loss


def check_vmap(mapped, implementation, *, cell="relu", axis=0, **static):
    """Maps the `mapped` operands, and compares values and each member's gradients with a loop."""
    cases = [problem(cell, (2,), 40, 4, uses=EVERYTHING, seed=s, **static) for s in range(3)]
    members = [{name: case.operands[name] for name in mapped} for case in cases]
    loss = loss_of(cases[0].op, implementation=implementation, **cases[0].options)

    def run(member):
        return jax.value_and_grad(loss)(cases[0].operands | member, {})

    looped = stack(list(map(jax.jit(run), members)))
    assert_trees_close(jax.jit(jax.vmap(run, axis))(stack(members, axis)), looped)


SUBSETS = [s for n in (1, 2, 3) for s in itertools.combinations(("x", "u", "initial_carry"), n)]


@pytest.mark.parametrize("mapped", SUBSETS, ids="+".join)
def test_vmap_over_every_subset(implementation, mapped):
    check_vmap(mapped, implementation)


@pytest.mark.parametrize("mapped", ["x", "w", "initial_carry"])
def test_vmap_of_a_convolution_in_plain_jax(mapped):
    check_vmap([mapped], "xla", cell="silu_conv")


def test_vmap_over_the_parameters_of_long_sequences():
    b, gates = (
        problem("constant", (2,), 3000, 4).operands["b"],
        jnp.linspace(0, 0.99, 12).reshape(3, 4),
    )
    on_both(
        lambda op: jax.jit(jax.vmap(jax.grad(lambda a: op(a, b).sum())))(gates), jax_ext.linear_scan
    )


def test_a_per_channel_gate_is_never_expanded():
    def loss(a, b):
        return jax_ext.linear_scan(a, b).sum()

    text = jax.jit(jax.grad(loss)).lower(jnp.ones(11), jnp.ones((3, 7, 11))).as_text()
    assert not re.search(r"broadcast.*11xf32>\) -> tensor<3x7x11", text)
    assert text.count("custom_call @jax_ext") == 2


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("cell", ["relu", "conv"])
def test_vmap_over_any_axis(cell, axis, time_major):
    check_vmap(["x"], "kernel", cell=cell, axis=axis, time_major=time_major, reverse=True)


def test_vmap_clips_each_members_gradient(implementation):
    x = problem("relu", (3,), 9, 2).operands["x"]
    op = functools.partial(jax_ext.indrnn, grad_clip=0.5, implementation=implementation)
    u = jnp.full(2, 0.9)
    members = [jax.grad(lambda u, row=row: op(row, u).sum())(u) for row in x]
    assert_close(jax.grad(lambda u: jax.vmap(op, (0, None))(x, u).sum())(u), sum(members), 1e-6)
    assert sum(members).max() > 0.5


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (1, 0)])
def test_vmap_is_one_call_on_operands_left_as_they_lie(in_axes):
    x = jnp.ones((3, 5, 7, 11) if in_axes[0] == 0 else (5, 3, 7, 11) if in_axes[0] else (5, 7, 11))
    u = jnp.ones(11 if in_axes[1] is None else (3, 11))
    op = jax.vmap(jax_ext.indrnn, in_axes, out_axes=in_axes[0] or 0)
    text = jax.jit(lambda x, u: jax.vjp(op, x, u)[1](op(x, u))).lower(x, u).as_text()
    calls = re.findall(r"custom_call @jax_ext_scan_(\w+)_v2.*-> .*tensor<(\d+x\d+x7x11)xf32>", text)
    shape = "5x3x7x11" if in_axes[0] else "3x5x7x11"
    assert set(calls) == {("forward", shape), ("backward", shape)}
    assert not re.search(r"stablehlo\.(while|transpose.*7x11)", text)
    assert not re.search(r"reshape.*tensor<15x", text)


def test_time_major_costs_no_transpose():
    op = functools.partial(jax_ext.indrnn, time_major=True, reverse=True)
    text = (
        jax.jit(jax.grad(lambda x: op(x, jnp.ones(4)).sum())).lower(jnp.ones((5, 3, 4))).as_text()
    )
    assert "jax_ext_scan_backward" in text
    assert not re.search(r"stablehlo\.(transpose|reverse)", text)


def on_both(function, op=jax_ext.indrnn):
    """Checks that `function(op)` gives the same with the kernels as with plain JAX."""
    ops = (functools.partial(op, implementation=i) for i in ("kernel", "xla"))
    assert_trees_close(*(function(op) for op in ops))


@pytest.mark.parametrize("cell", MASKED_CELLS)
def test_second_derivatives_under_fractional_zoneout(cell):
    case = problem(cell, (3,), 7, 2, uses=EVERYTHING, mask="float", seed=1, reverse=True)
    on_both(
        lambda op: jax.jit(jax.hessian(loss_of(op, **case.options)))(case.operands, {}), case.op
    )


def test_a_known_hessian(implementation):
    def carry(a):
        options = {"initial_carry": 1.0, "return_carry": True, "implementation": implementation}
        return jax_ext.linear_scan(a, jnp.zeros((3, 1)), **options)[0][0]

    assert (jax.grad(carry)(0.5), jax.hessian(carry)(0.5)) == (0.75, 3)


@pytest.mark.parametrize("grad_clip", [None, 5.0])
def test_inside_scan_and_checkpoint(grad_clip):
    operands = problem("relu", (5, 2), 6, 3, uses=("bias",)).operands

    def gradients(op):
        def loss(operands):
            @jax.checkpoint
            def chunk(carry, x):
                options = {"initial_carry": carry, "return_carry": True, "grad_clip": grad_clip}
                return op(x, operands["u"], operands["bias"], **options)

            return jnp.sin(jax.lax.scan(chunk, jnp.ones((2, 3)), operands["x"])[1]).sum()

        return jax.jit(jax.value_and_grad(loss))(operands)

    on_both(gradients)


@pytest.mark.parametrize("cell", ["relu", "constant", "conv"])
def test_a_gradient_does_not_depend_on_which_were_taken_before(cell):
    # A shape that no other test has, so that the op is first traced here.
    case = problem(cell, (1, 1), 13, 2, uses=("bias", "initial_carry"))
    expected = case.expected()

    def gradients(names, uses_carry):
        def loss(moving):
            carry, output = case.op(**case.operands | moving, **case.options, return_carry=True)
            of_carry = (carry * case.cotangents["carry"]).sum() if uses_carry else 0
            return (output * case.cotangents["output"]).sum() + of_carry

        return jax.jit(jax.grad(loss))({name: case.operands[name] for name in names})

    gradients(case.operands, uses_carry=False)
    gradients([case.data_name], uses_carry=False)
    for name, gradient in gradients(case.operands, uses_carry=True).items():
        assert_close(gradient, expected[f"d_{name}"], 1e-5, name)


def test_without_jit():
    with jax.disable_jit():
        d_u = jax.grad(lambda u: jax_ext.indrnn(jnp.ones((2, 1)), u).sum())(jnp.ones(1))
    assert d_u == 1


@pytest.mark.parametrize("implementation", [None, "kernel"])
def test_platforms_without_kernels(implementation):
    op = functools.partial(jax_ext.indrnn, implementation=implementation)
    traced = jax.jit(jax.grad(lambda x: op(x, jnp.ones(2)).sum())).trace(jnp.ones((3, 2)))
    if implementation == "kernel":
        with pytest.raises(ValueError, match="needs the CPU or CUDA platform"):
            traced.lower(lowering_platforms=("tpu",))
    else:
        assert "custom_call" not in traced.lower(lowering_platforms=("tpu",)).as_text()
        for platform in ("cpu", "cuda"):
            assert "custom_call @jax_ext" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("cell", "arrays"),
    {"relu": 1, "tanh": 1, "linear": 2, "constant": 1, "forget": 2, "fo_pool": 3, "sru": 4}.items(),
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_backward_pass_keeps_only_what_it_needs(cell, arrays, dtype):
    """As many arrays as it has inputs, an eighth of the exact states, and under 5% as scratch."""
    case = problem(cell, (), 2, 64, dtype=dtype)
    types = {
        name: jax.ShapeDtypeStruct(
            (8192, x.shape[-1]) if name in case.per_step else x.shape, x.dtype
        )
        for name, x in case.operands.items()
    }
    size = 8192 * 64 * jnp.dtype(dtype).itemsize

    def run(operands):
        return jax.vjp(lambda operands: case.op(**operands, **case.options), operands)

    kept = jax.tree.leaves(jax.eval_shape(run, types)[1])
    sequences = (x for x in kept if x.ndim > 1 and x.shape[0] > 2)
    assert 0 <= sum(x.size * x.dtype.itemsize for x in sequences) - arrays * size <= 8192 * 64 / 2
    (scratch,) = re.findall(
        r"custom_call.*tensor<(\d+)xf32>\)$", jax.jit(run).lower(types).as_text(), re.M
    )
    assert 4 * int(scratch) < 0.05 * size


def test_a_transposed_pull_back_is_the_derivative(implementation):
    b = jnp.ones((3, 1))
    op = functools.partial(jax_ext.linear_scan, 0.5, implementation=implementation)
    assert jax.linear_transpose(jax.vjp(op, b)[1], b)((b,))[0][:, 0].tolist() == [1, 1.5, 1.75]
    assert jax.linear_transpose(op, b)(b)[0][:, 0].tolist() == [1.75, 1.5, 1]


def test_a_solver_can_transpose_a_pull_back():
    b = jnp.float32([[1], [2], [4]])
    pull_back = jax.vjp(functools.partial(jax_ext.linear_scan, 0.5), b)[1]

    def solution(b):
        return jax.scipy.sparse.linalg.gmres(lambda y: pull_back(y)[0], b, tol=1e-7)[0]

    assert_close(solution(b), [[0], [0], [4]], 1e-5)
    assert_close(jax.grad(lambda b: solution(b).sum())(b), [[1], [0.5], [0.5]], 1e-5)


def test_an_op_that_is_not_linear_has_no_transpose(implementation):
    x = jnp.ones((3, 1))
    op = functools.partial(jax_ext.min_gru, implementation=implementation)
    with pytest.raises((NotImplementedError, AssertionError)):
        jax.linear_transpose(op, jnp.ones((3, 2)))(x)


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("differentiated", [False, True])
def test_debugging_flags_report_an_overflow(wrap, differentiated):
    def total(u):
        return jax_ext.indrnn(jnp.ones((400, 1)), u).sum()

    run = wrap(jax.grad(total) if differentiated else total)
    with jax.debug_infs(True), jax.debug_nans(True):
        assert jnp.isfinite(run(jnp.array([0.5]))).all()
        with pytest.raises(FloatingPointError, match="inf"):
            wrap(jax.grad(total) if differentiated else total)(jnp.array([1.5]))


def test_debug_nans_reports_a_nan_and_nothing_else(subject):
    arrays = jax.device_put(subject.draw(t=5))
    name = next(iter(floats_of(arrays)))
    spoilt = arrays | {name: arrays[name] * np.nan}
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        subject(spoilt)
    with jax.debug_nans(True), jax.debug_infs(True):
        assert np.isfinite(
            jax.grad(lambda x: subject(arrays | {name: x})[-1].sum())(arrays[name])
        ).all()


@pytest.mark.parametrize(
    ("name", "parameter"), [("relu", "u"), ("causal", "w"), ("potential", "mu")]
)
def test_members_that_share_a_parameter_have_one_gradient_of_it(name, parameter):
    subject = Subject(name)
    arrays = subject.draw()
    xs = np.stack([subject.draw(seed=seed)["x"] for seed in range(11)])

    def loss(value):
        return jax.vmap(lambda x: subject(arrays | {parameter: value, "x": x})[-1])(xs).sum()

    compiled = jax.jit(jax.grad(loss)).lower(arrays[parameter]).compile()
    results = dict(our_calls(compiled))["backward"]
    assert all(shape[0] == 1 for shape in results[:-1] if shape != xs.shape)
    members = (
        jax.grad(lambda v, x=x: subject(arrays | {parameter: v, "x": x})[-1].sum()) for x in xs
    )
    assert_close(compiled(arrays[parameter]), sum(d(arrays[parameter]) for d in members), 1e-5)


def test_an_unused_gradient_of_the_mask_costs_no_loop():
    def loss(x, mask):
        return jax_ext.indrnn(x, jnp.ones(2), zoneout_mask=mask, grad_clip=1.0).sum()

    compiled = jax.jit(jax.grad(loss)).lower(jnp.ones((9, 2)), 0.5).compile()
    assert " while(" not in compiled.as_text()
