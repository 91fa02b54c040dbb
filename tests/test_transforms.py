"""JAX's transforms, against Python loops and the plain-JAX implementation."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P

import jax_ext
from problems import CELLS, EVERYTHING, MASKED_CELLS, assert_close, assert_trees_close, problem


def stack(trees, axis=0):
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def loss_of(op, **fixed):
    def loss(operands, options):
        carry, output = op(**operands, **options, **fixed, return_carry=True)
        return jnp.sin(output).sum() + jnp.cos(carry).sum()

    return loss


def check_vmap(mapped, implementation, *, cell="relu", axis=0, **static):
    """Maps the `mapped` arguments, and compares values and each member's gradients with a loop."""
    mask = "bool" if cell in MASKED_CELLS else None
    cases = [
        problem(cell, (2,), 40, 4, uses=EVERYTHING, mask=mask, seed=s, **static) for s in range(3)
    ]
    static |= CELLS[cell][1]
    members = [{name: (c.operands | c.options)[name] for name in mapped} for c in cases]
    loss = loss_of(cases[0].op, implementation=implementation, **static)

    def run(member):
        operands = {name: member.get(name, x) for name, x in cases[0].operands.items()}
        options = {k: member.get(k, x) for k, x in cases[0].options.items() if k not in static}
        return jax.value_and_grad(loss)(operands, options)

    looped = stack(list(map(jax.jit(run), members)))
    assert_trees_close(jax.jit(jax.vmap(run, axis))(stack(members, axis)), looped)


SUBSETS = [s for n in (1, 2, 3) for s in itertools.combinations(("x", "u", "initial_carry"), n)]
OTHERS = [(name,) for name in ("bias", "zoneout_mask", "seq_lengths", "segment_ids", "reset_carry")]


@pytest.mark.parametrize("mapped", SUBSETS + OTHERS, ids="+".join)
def test_vmap_over_some_operands(implementation, mapped):
    check_vmap(mapped, implementation)


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("linear", "a"),
        ("linear", "b"),
        ("constant", "a"),
        ("forget", "f"),
        ("fo_pool", "gates"),
        ("f_pool", "zoneout_mask"),
        *(("silu_conv", name) for name in ("x", "w", "bias", "initial_carry", "segment_ids")),
    ],
)
def test_vmap_of_the_other_ops(implementation, cell, name):
    check_vmap([name], implementation, cell=cell)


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


def test_gradients_through_nested_vmaps(implementation):
    rng = np.random.default_rng(0)
    xs, us = rng.normal(size=(2, 5, 20, 4)).astype("f4"), rng.random((3, 4)).astype("f4")
    op = functools.partial(jax_ext.indrnn, implementation=implementation)

    def looped(xs, us):
        return jnp.stack([jnp.stack([op(x, u) for x in xs]) for u in us])

    def run(function):
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(function(*a)).sum(), (0, 1)))(xs, us)

    assert_trees_close(run(jax.vmap(jax.vmap(op, (0, None)), (None, 0))), run(looped))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (1, 0)])
def test_vmap_is_one_call_on_operands_left_as_they_lie(in_axes):
    x = jnp.ones((3, 5, 7, 11) if in_axes[0] == 0 else (5, 3, 7, 11) if in_axes[0] else (5, 7, 11))
    u = jnp.ones(11 if in_axes[1] is None else (3, 11))
    op = jax.vmap(jax_ext.indrnn, in_axes, out_axes=in_axes[0] or 0)
    text = jax.jit(lambda x, u: jax.vjp(op, x, u)[1](op(x, u))).lower(x, u).as_text()
    calls = re.findall(r"custom_call @jax_ext_scan_(\w+)_v1.*-> .*tensor<(\d+x\d+x7x11)xf32>", text)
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


def test_jacrev():
    operands = problem("relu", (2,), 5, 3, uses=("bias", "initial_carry")).operands
    on_both(lambda op: jax.jit(jax.jacrev(lambda operands: op(**operands)))(operands))


@pytest.mark.parametrize(
    ("uses", "mask", "outer"),
    [
        (("initial_carry",), None, jax.jacrev),
        (EVERYTHING, "bool", jax.jacfwd),
        (EVERYTHING, "float", jax.jacrev),
    ],
)
def test_second_derivatives(cell, uses, mask, outer):
    static = {"reverse": mask != "bool"} | CELLS[cell][1]
    case = problem(cell, (3,), 7, 2, uses=uses, mask=mask if cell in MASKED_CELLS else None, seed=1)
    traced = {name: value for name, value in case.options.items() if name not in static}
    on_both(
        lambda op: jax.jit(outer(jax.grad(loss_of(op, **static))))(case.operands, traced), case.op
    )


def test_a_known_hessian(implementation):
    def carry(a):
        options = {"initial_carry": 1.0, "return_carry": True, "implementation": implementation}
        return jax_ext.linear_scan(a, jnp.zeros((3, 1)), **options)[0][0]

    assert (jax.grad(carry)(0.5), jax.hessian(carry)(0.5)) == (0.75, 3)


def test_jvp_works_in_plain_jax():
    op = functools.partial(jax_ext.indrnn, jnp.ones((3, 1)), implementation="xla")
    _, tangent = jax.jvp(op, [jnp.array([0.5])], [jnp.ones(1)])
    np.testing.assert_array_equal(tangent, [[0], [1], [2]])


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


@pytest.mark.parametrize(
    ("cell", "options"), [("relu", {}), ("relu", {"grad_clip": 2.0}), ("conv", {})]
)
@pytest.mark.parametrize("mode", ["shard_map", "Auto", "Explicit"])
def test_sharded_operands_give_the_same_gradients(implementation, mode, cell, options):
    case = problem(cell, (4,), 9, 6, uses=("bias", "initial_carry", "seq_lengths"))
    axis_type = getattr(jax.sharding.AxisType, "Explicit" if mode == "shard_map" else mode)
    mesh = jax.make_mesh((2, 2), ("b", "d"), (axis_type,) * 2, devices=jax.devices("cpu"))
    arrays = case.operands | {"seq_lengths": case.options["seq_lengths"]}
    specs = {"x": P("b", None, "d"), "initial_carry": P("b", "d"), "seq_lengths": P("b")}
    specs |= {"u": P("d"), "bias": P("d")}
    if cell == "conv":
        specs |= {"w": P(None, "d"), "initial_carry": specs["x"]}
    specs = {name: specs[name] for name in arrays}

    def op(arrays):
        return case.op(**arrays, **options, implementation=implementation)

    def gradients(op, arrays):
        operands = {name: arrays[name] for name in case.operands}
        return jax.jit(jax.grad(lambda new, old: jnp.sin(op(old | new)).sum()))(operands, arrays)

    expected = gradients(op, arrays)
    with jax.set_mesh(mesh):
        sharded = {name: jax.device_put(array, specs[name]) for name, array in arrays.items()}
        if mode == "shard_map":
            op = jax.shard_map(op, in_specs=(specs,), out_specs=specs["x"])
        assert_trees_close(gradients(op, sharded), expected)


@pytest.mark.parametrize(
    ("cell", "specs"),
    [
        ("relu", {"x": P("b")}),
        ("relu", {"x": P("b", None, "d")}),
        ("relu", {"x": P(None, "b")}),
        ("relu", {"u": P("d")}),
        ("relu", {"x": P("b"), "u": P("b")}),
        ("linear", {"b": P("b", None, "d")}),
        ("fo_pool", {"gates": P("b")}),
        ("silu_conv", {"x": P("b", None, "d")}),
        ("silu_conv", {"x": P(None, "b"), "w": P(None, "d")}),
    ],
)
def test_operands_that_an_explicit_mesh_shards_differently(implementation, cell, specs):
    case = problem(cell, (4,), 8, 6, uses=("bias", "initial_carry"))
    if "w" not in specs:
        case.options["seq_lengths"] = np.int32([8, 0, 3, 5])
    case.operands["initial_carry"] = case.operands["initial_carry"][0]
    gradients = jax.jit(jax.grad(loss_of(case.op, implementation=implementation, **case.options)))
    expected = gradients(case.operands, {})
    explicit = (jax.sharding.AxisType.Explicit,) * 2
    with jax.set_mesh(jax.make_mesh((2, 2), ("b", "d"), explicit, devices=jax.devices("cpu"))):
        sharded = {
            name: jax.device_put(x, specs.get(name, P())) for name, x in case.operands.items()
        }
        assert_trees_close(gradients(sharded, {}), expected)


@pytest.mark.parametrize(("cell", "family"), [("relu", "scan"), ("conv", "conv")])
def test_export_with_symbolic_sizes(implementation, cell, family):
    case = problem(cell, (2,), 300, 4)

    def gradient(x, weights):
        def loss(weights):
            carry, y = case.op(x, weights, return_carry=True, implementation=implementation)
            return carry.sum() + y.sum()

        return jax.value_and_grad(loss)(weights)

    x, weights = case.operands.values()
    types = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, t, 4"), x.dtype), weights
    checks = [
        jax.export.DisabledSafetyCheck.custom_call(f"jax_ext_{family}_{name}_v1")
        for name in ("forward", "backward")
    ]
    exported = jax.export.export(jax.jit(gradient), disabled_checks=checks)(*types)
    assert_trees_close(exported.call(x, weights), gradient(x, weights))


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
    ("cell", "saved"),
    [("relu", 1), ("linear", 2), ("constant", 1), ("forget", 3), ("fo_pool", 4)],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_backward_pass_keeps_only_what_it_needs(cell, saved, dtype):
    """One array of states and the inputs that it reads, with under 5% of an array as scratch."""
    case = problem(cell, (), 2, 64, dtype=dtype)
    types = {
        name: jax.ShapeDtypeStruct((8192, x.shape[-1]) if x.ndim == 2 else x.shape, x.dtype)
        for name, x in case.operands.items()
    }
    size = 8192 * 64 * jnp.dtype(dtype).itemsize

    def run(operands):
        return jax.vjp(lambda operands: case.op(**operands, **case.options), operands)

    kept = jax.tree.leaves(jax.eval_shape(run, types)[1])
    assert sum(x.size * x.dtype.itemsize for x in kept) // size == saved
    (scratch,) = re.findall(
        r"custom_call.*tensor<(\d+)xf32>\)$", jax.jit(run).lower(types).as_text(), re.M
    )
    assert 4 * int(scratch) < 0.05 * size
