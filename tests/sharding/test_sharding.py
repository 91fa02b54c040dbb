"""Every op on four CPU devices. Results are compared, and the compiled modules are read."""

import functools
import math

import jax
import pytest
from jax import P
from jax.sharding import NamedSharding

from problems import assert_trees_close
from subjects import (
    Subject,
    cpu_mesh,
    floats_of,
    forward_shapes,
    our_calls,
    specs_of,
    transfers,
    with_gradients,
)

pytestmark = [
    pytest.mark.transforms,
    pytest.mark.filterwarnings("error:jax_ext"),
    pytest.mark.usefixtures("on_the_cpu"),
]

SIZES = {"b": 4, "t": 512, "d": 8}
LAYOUTS = {
    "batch": {"b": ("p", "q")},
    "channels": {"d": ("q", "p")},
    "batch and channels": {"b": "q", "d": "p"},
    "time": {"t": ("q", "p")},
    "batch and time": {"b": "p", "t": "q"},
    "time and channels": {"t": "p", "d": "q"},
}
WITHOUT_TIME = [name for name, cuts in LAYOUTS.items() if "t" not in cuts]


def cuts_for(subject, layout):
    """Packed gates have no channel axis to cut."""
    return {a: x for a, x in LAYOUTS[layout].items() if a != "d" or "gates" not in subject.axes}


def shard_shape(mesh, cuts):
    return NamedSharding(mesh, specs_of("btd", **cuts)).shard_shape(tuple(SIZES.values()))


def run_sharded(subject, run, mesh, cuts):
    """Checks that `run` gives what `with_gradients` does on one device. Returns its module."""
    arrays = subject.draw(**SIZES)
    expected = subject.expected(arrays)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(arrays, specs_of(subject.axes, **cuts))
        compiled = jax.jit(run).lower(sharded).compile()
        results, gradients = compiled(sharded)
    assert_trees_close((results, gradients), expected)
    assert results[-1].sharding.shard_shape(results[-1].shape) == shard_shape(mesh, cuts)
    return compiled


def assert_calls_take(compiled, shape):
    assert {name for name, _ in our_calls(compiled)} == {"forward", "backward"}
    # A user's cell drops axes of size 1, and has calls that write only states.
    largest = max(forward_shapes(compiled), key=math.prod)[:3]
    assert [size for size in largest if size != 1] == [size for size in shape if size != 1]


def assert_runs_on_shards(compiled, subject, shape):
    assert_calls_take(compiled, shape)
    moved = transfers(compiled)
    if subject.op != subject.name:
        # Finding each entry's steps takes whole rows of ids. Tables are summed over shards of time.
        carry = subject.draw(b=shape[0], d=shape[2])["initial_carry"]
        moved = [each for each in moved if each[1] not in (shape[0] * SIZES["t"], carry.size)]
    if subject.op == "selective":
        # All channels add to the gradients of b and c, and each shard of time gives several states.
        rows, steps, channels = shape
        states = subject.draw()["a"].shape[1]
        of_steps, of_shards = rows * steps * states, SIZES["t"] // steps * rows * channels * states
        moved = set(moved) - {("all-reduce", of_steps), ("all-gather", of_shards)}
    # Even one row's ids, were they gathered, would have a value for each step.
    assert all(size < SIZES["t"] for _, size in moved)


def assert_only_parameter_gradients_are_summed(compiled, subject, mesh, cuts):
    """Each is summed just once, and only if it lacks an axis that is cut."""
    arrays = floats_of(subject.draw(**SIZES))
    sizes = [
        math.prod(NamedSharding(mesh, specs_of(axes, **cuts)).shard_shape(arrays[name].shape))
        for name, axes in subject.axes.items()
        if name in arrays and set(cuts) - set(axes)
    ]
    if subject.name == "sru":  # Each row of v and bias is a parameter of its own.
        sizes = [size // 2 for size in sizes] * 2
    if subject.name == "complex":  # So is each part of a complex one.
        sizes *= 2
    if subject.name == "causal_entries":  # The filter also meets the carries.
        sizes += sizes[:1]
    assert {kind for kind, _ in transfers(compiled)} <= {"all-reduce"}
    # Under `jit`, the potential's mu and sigma are summed before they lose their other axis.
    if subject.name != "potential":
        assert sorted(size for _, size in transfers(compiled)) == sorted(sizes)


@pytest.mark.pairwise
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_under_jit(subject, kind, layout):
    mesh, cuts = cpu_mesh(kind, p=2, q=2), cuts_for(subject, layout)
    compiled = run_sharded(subject, with_gradients(subject), mesh, cuts)
    assert_runs_on_shards(compiled, subject, shard_shape(mesh, cuts))
    if layout in WITHOUT_TIME:
        assert_only_parameter_gradients_are_summed(compiled, subject, mesh, cuts)


def shard_mapped(subject, cuts, **options):
    specs = specs_of(subject.axes, **cuts), specs_of(subject.result_axes, **cuts)
    return jax.shard_map(subject, in_specs=specs[:1], out_specs=specs[1], check_vma=True, **options)


@pytest.mark.parametrize("layout", WITHOUT_TIME)
def test_under_shard_map(subject, layout):
    mesh, cuts = cpu_mesh("Explicit", p=2, q=2), cuts_for(subject, layout)
    compiled = run_sharded(subject, with_gradients(shard_mapped(subject, cuts)), mesh, cuts)
    assert_runs_on_shards(compiled, subject, shard_shape(mesh, cuts))
    assert_only_parameter_gradients_are_summed(compiled, subject, mesh, cuts)


@pytest.mark.parametrize(
    ("kind", "cuts"), [("Auto", {"b": "p", "t": "q"}), ("Explicit", {"b": "q", "t": "p"})]
)
def test_under_a_shard_map_that_leaves_an_axis_to_xla(subject, kind, cuts):
    mesh = cpu_mesh(kind, p=2, q=2)
    op = shard_mapped(subject, {"b": cuts["b"]}, axis_names={cuts["b"]})
    compiled = run_sharded(subject, with_gradients(op), mesh, cuts)
    # On an explicit mesh, jax 0.10's `shard_map` itself gathers along the axes that it leaves.
    if kind == "Auto":
        assert_runs_on_shards(compiled, subject, (2, 256, 8))
    else:
        assert_calls_take(compiled, (2, 256, 8))


def test_on_a_mesh_with_both_kinds_of_axis(subject):
    mesh, cuts = cpu_mesh(["Explicit", "Auto"], p=2, q=2), LAYOUTS["batch and time"]
    assert_runs_on_shards(
        run_sharded(subject, with_gradients(subject), mesh, cuts), subject, (2, 256, 8)
    )


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_inside_checkpoint_and_scan(subject, kind):
    def scanned(arrays):
        _, results = jax.lax.scan(
            lambda _, __: (None, jax.checkpoint(subject)(arrays)), None, None, 2
        )
        return tuple(result.mean(0) for result in results)

    mesh, cuts = cpu_mesh(kind, p=2, q=2), LAYOUTS["batch and time"]
    assert_runs_on_shards(
        run_sharded(subject, with_gradients(scanned), mesh, cuts), subject, (2, 256, 8)
    )


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_per_example_gradients(subject, kind):
    axes = {name: 0 if letters[0] == "b" else None for name, letters in subject.axes.items()}
    run = jax.jit(jax.vmap(with_gradients(subject), (axes,)))
    arrays = subject.draw(**SIZES)
    expected = run(arrays)
    with jax.set_mesh(cpu_mesh(kind, p=2, q=2)):
        sharded = jax.device_put(arrays, specs_of(subject.axes, b="p", t="q"))
        compiled = run.lower(sharded).compile()
        assert_trees_close(compiled(sharded), expected)
    assert_runs_on_shards(compiled, subject, (2, 256, 8))


@pytest.mark.parametrize(
    ("mode", "layout"),
    [
        ("Auto", "batch and channels"),
        ("Explicit", "batch and time"),
        ("shard_map", "batch and channels"),
    ],
)
def test_second_derivatives(subject, mode, layout):
    def penalty_gradients(op, arrays):
        def penalty(moved):
            return sum((d * d).sum() for d in with_gradients(op)(arrays | moved)[1].values())

        return jax.grad(penalty)(floats_of(arrays))

    arrays, cuts = subject.draw(b=4, t=8, d=4), cuts_for(subject, layout)
    expected = jax.jit(functools.partial(penalty_gradients, subject))(arrays)
    with jax.set_mesh(cpu_mesh("Auto" if mode == "Auto" else "Explicit", p=2, q=2)):
        op = shard_mapped(subject, cuts) if mode == "shard_map" else subject
        sharded = jax.device_put(arrays, specs_of(subject.axes, **cuts))
        actual = jax.jit(functools.partial(penalty_gradients, op))(sharded)
    assert_trees_close(actual, expected, 1e-4)


@pytest.mark.parametrize("mode", ["Auto", "Explicit", "shard_map"])
def test_plain_jax(subject, mode):
    plain = Subject(subject.name, "xla")
    cuts = cuts_for(subject, "batch and channels" if mode == "shard_map" else "batch and time")
    op = shard_mapped(plain, cuts) if mode == "shard_map" else plain
    arrays = subject.draw(b=4, t=8, d=4)
    expected = subject.expected(arrays)
    with jax.set_mesh(cpu_mesh("Auto" if mode == "Auto" else "Explicit", p=2, q=2)):
        sharded = jax.device_put(arrays, specs_of(subject.axes, **cuts))
        assert_trees_close(jax.jit(with_gradients(op))(sharded), expected)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_eagerly_with_only_the_data_sharded_and_no_mesh_set(subject, kind):
    arrays, mesh = subject.draw(b=4, t=8, d=4), cpu_mesh(kind, p=2, q=2)
    data = {
        name: jax.device_put(arrays[name], NamedSharding(mesh, P("p", "q")))
        for name, axes in subject.axes.items()
        if axes in ("btd", "btp", "btg")
    }
    results = subject(arrays | data)
    assert_trees_close(results, subject.expected(arrays)[0])
    assert results[-1].sharding.shard_shape((4, 8, 4)) == (2, 4, 4)
