"""`implementation=None` leaves the kernels out where plain JAX is faster, and changes no result."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from problems import assert_trees_close
from scans import normal
from subjects import (
    OUR_TARGETS,
    SUBJECTS,
    Subject,
    cpu_mesh,
    floats_of,
    our_calls,
    specs_of,
    unpacked,
    with_gradients,
)

pytestmark = [pytest.mark.transforms, pytest.mark.fastest]

NAMES = [name for name in SUBJECTS if name not in ("row", "potential") and "entries" not in name]
RECURRENCES = [name for name in NAMES if name not in ("selective", "causal", "user", "complex")]


def runs_kernels(function, *arguments):
    return bool(our_calls(jax.jit(function).lower(*arguments).compile()))


def passes_on(platform, function, *arguments):
    export = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=OUR_TARGETS)
    return set(re.findall(r"@jax_ext_scan_(\w+)_v\d", export(*arguments).mlir_module()))


def jacobian(transform, op):
    return lambda arrays: transform(lambda moved: op(arrays | moved))(floats_of(arrays))


def hessian(op):
    return jacobian(jax.hessian, lambda arrays: sum(jnp.sin(x).sum() for x in op(arrays)))


TRANSFORMS = {
    "gradients": with_gradients,
    "jacrev": functools.partial(jacobian, jax.jacrev),
    "jacfwd": functools.partial(jacobian, jax.jacfwd),
    "hessian": hessian,
}


@pytest.mark.parametrize("name", NAMES)
def test_one_step_runs_in_plain_jax(name):
    arrays, run = unpacked(name, b=8, t=1, d=64), with_gradients(Subject(name, None))
    assert not runs_kernels(run, arrays)
    assert runs_kernels(with_gradients(Subject(name, "kernel")), arrays)
    assert_trees_close(jax.jit(run)(arrays), Subject(name).expected(arrays))


@pytest.mark.parametrize("name", ["linear", "constant"])
def test_a_gpu_recalls_two_steps_on_the_kernels(name):
    arrays, op = unpacked(name, b=8, t=2, d=64), Subject(name, None)
    assert not passes_on("cuda", op, arrays)
    assert passes_on("cuda", with_gradients(op), arrays) == {"backward"}


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["forget", "sru", "rg_lru"])
@pytest.mark.parametrize(("b", "t", "d"), [(64, 1, 64), (64, 2, 64), (1, 3, 4), (1, 100, 4)])
def test_states_are_recomputed_as_they_were_computed(platform, name, b, t, d):
    """Rows within one interval save nothing, so no result shows that a backward pass follows."""
    run, arrays = with_gradients(Subject(name, None)), unpacked(name, b=b, t=t, d=d)
    assert passes_on(platform, run, arrays) in (set(), {"forward", "backward"})


@pytest.mark.pairwise
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("steps", [1, 2, 19])
def test_small_calls_have_the_kernels_derivatives(name, transform, steps):
    arrays = unpacked(name, b=1, t=steps, d=2)
    runs = (jax.jit(TRANSFORMS[transform](Subject(name, x))) for x in (None, "kernel"))
    assert_trees_close(*(run(arrays) for run in runs), 1e-4)


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("name", RECURRENCES)
def test_a_cpu_goes_by_the_width_after_vmap(name):
    arrays, run = unpacked(name, b=1, t=100, d=2), with_gradients(Subject(name, None))
    assert not runs_kernels(run, arrays)
    members = jax.tree.map(lambda x: np.stack([x] * 16), arrays)
    assert runs_kernels(jax.vmap(run), members)


@pytest.mark.usefixtures("on_the_cpu")
def test_a_cpu_goes_by_what_a_step_reads():
    for name, has_kernels in (("linear", False), ("sru", True)):
        arrays, op = unpacked(name, b=1, t=100, d=4), Subject(name, None)
        assert not runs_kernels(op, arrays)
        assert runs_kernels(with_gradients(op), arrays) == has_kernels


@pytest.mark.usefixtures("on_the_cpu")
def test_a_cpu_sums_a_large_steps_gradients_on_the_kernels():
    arrays, op = unpacked("relu", b=64, t=2, d=64), Subject("relu", None)
    assert not runs_kernels(op, arrays)
    assert runs_kernels(with_gradients(op), arrays)


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(("channels", "calls"), [(3, 0), (16, 1), (64, 2)])
def test_each_pass_of_a_narrow_filter_chooses_for_itself(channels, calls):
    arrays = unpacked("causal", b=2, t=5000, d=channels)
    run = jax.jit(with_gradients(Subject("causal", None)))
    assert len(our_calls(run.lower(arrays).compile())) == calls
    assert_trees_close(run(arrays), with_gradients(Subject("causal", "kernel"))(arrays))


@pytest.mark.usefixtures("on_the_cpu")
def test_a_narrow_row_of_bfloat16_takes_the_kernels():
    """XLA's loop over it takes time that is quadratic in its length."""
    b = jnp.ones((100, 2), jnp.bfloat16)
    assert runs_kernels(jax_ext.linear_scan, jnp.ones(2), b)
    assert not runs_kernels(jax_ext.linear_scan, jnp.ones(2), b.astype(jnp.float32))


@pytest.mark.usefixtures("on_the_cpu")
def test_a_narrow_row_stays_accurate_over_a_long_memory():
    steps, a = 100_000, np.float32([0.999])

    def run(implementation):
        op = functools.partial(jax_ext.linear_scan, implementation=implementation)
        return with_gradients(lambda x: [op(**x)])({"a": a, "b": jnp.full((steps, 1), 1e-3)})

    assert_trees_close(run(None), run("kernel"), 1e-4)


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
@pytest.mark.parametrize("name", ["relu", "user", "selective", "causal"])
def test_one_step_may_be_sharded(name, kind):
    op, arrays = Subject(name, None), unpacked(name, b=4, t=1)
    specs = specs_of({key: op.axes[key] for key in arrays}, b="x")
    expected = Subject(name).expected(arrays)
    if kind == "shard_map":
        op = jax.shard_map(op, in_specs=(specs,), out_specs=specs_of(op.result_axes, b="x"))
    with jax.set_mesh(cpu_mesh("Auto" if kind == "Auto" else "Explicit", x=4)):
        assert_trees_close(jax.jit(with_gradients(op))(jax.device_put(arrays, specs)), expected)


@pytest.mark.usefixtures("on_the_cpu")
def test_sharded_time_and_symbolic_sizes_take_the_kernels():
    op = functools.partial(jax_ext.linear_scan, 0.5)
    with jax.set_mesh(cpu_mesh("Auto", x=4)):
        assert runs_kernels(op, jax.device_put(normal(400, 1), jax.P("x")))
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 1, 1"), "float32")
    assert passes_on("cpu", op, x) == {"forward"}


def test_a_step_is_refused_at_any_size():
    with pytest.raises(ValueError, match="cannot fuse"):
        jax_ext.scan(lambda h, x: (h @ jnp.eye(2) + x, h), jnp.zeros(2), jnp.zeros((1, 2)))


def test_explain_shows_the_choice():
    def facts(steps, **options):
        xs = jnp.zeros((steps, 64))
        return jax_ext.explain(lambda h, x: (lax.tanh(h + x), h), xs[0], xs, **options).facts

    assert "plain JAX" in facts(1)["Runs in"]
    assert "Runs in" not in facts(100) | facts(1, implementation="kernel")


def test_explain_says_when_only_the_gradient_takes_the_kernels():
    def step(h, x):
        h = lax.tanh(u * h + x)
        return h, h

    def outputs(xs):
        return jax_ext.scan(step, xs[0], xs)[1]

    u, xs = jnp.ones((64, 64)), jnp.zeros((2, 64, 64))
    assert not runs_kernels(outputs, xs)
    assert runs_kernels(jax.grad(lambda xs: jnp.sin(outputs(xs)).sum()), xs)
    assert "plain JAX without a gradient" in jax_ext.explain(step, xs[0], xs).facts["Runs in"]
