"""Shardings that disagree, cannot be kept, or come from unusual programs."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.sharding import NamedSharding

import jax_ext
from jax_ext._sharding.device_grid import DeviceGrid, GridAxis
from problems import assert_close, assert_trees_close
from subjects import (
    OUR_TARGETS,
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

RELU = Subject("relu")


def compile_and_check(subject, op, kind, specs, **sizes):
    arrays = subject.draw(**{"b": 4, "t": 8, "d": 6} | sizes)
    expected = subject.expected(arrays)
    with jax.set_mesh(cpu_mesh(kind, p=2, q=2)):
        sharded = {name: jax.device_put(x, specs.get(name, P())) for name, x in arrays.items()}
        compiled = jax.jit(with_gradients(op)).lower(sharded).compile()
        assert_trees_close(compiled(sharded), expected)
    return compiled


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    ("name", "specs", "shard"),
    [
        ("relu", {}, (4, 8, 6)),
        ("relu", {"x": P("p"), "u": P("p"), "bias": P("p")}, (2, 8, 6)),
        ("relu", {"x": P("p", None, "q"), "initial_carry": P("q", "p")}, (2, 8, 3)),
        ("linear", {"b": P("p", None, "q")}, (2, 8, 3)),
        ("causal", {"x": P("q", "p"), "w": P("p")}, (2, 4, 6)),
        ("potential", {"x": P(("p", "q")), "weight": P("p")}, (1, 8, 6, 1)),
    ],
)
def test_small_operands_move_to_match_the_data(kind, name, specs, shard):
    assert forward_shapes(compile_and_check(Subject(name), Subject(name), kind, specs)) == {shard}


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_filter_as_long_as_the_sequence_is_not_cut_with_it(kind):
    causal = Subject("causal")
    compiled = compile_and_check(causal, causal, kind, {"x": P(None, ("p", "q"))}, t=4)
    assert forward_shapes(compiled) == {(4, 1, 6)}


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_gates_cut_by_channel_are_gathered_with_a_warning(kind):
    qrnn = Subject("qrnn")
    with pytest.warns(UserWarning, match="jax_ext gathers .* packed gates must be whole"):
        compiled = compile_and_check(qrnn, qrnn, kind, {"gates": P("p", None, "q")})
    assert forward_shapes(compiled) == {(2, 8, 6)}


@pytest.mark.parametrize("spec", [P(("p", "q")), P(None, ("p", "q")), P(None, None, ("p", "q"))])
def test_uneven_shards_are_gathered_with_a_warning(spec):
    def op(arrays):
        return RELU(arrays | {"x": jax.lax.with_sharding_constraint(arrays["x"], spec)})

    with pytest.warns(UserWarning, match="jax_ext gathers .* must be even"):
        compile_and_check(RELU, op, "Auto", {}, b=5, t=7, d=3)


@pytest.mark.parametrize("mode", ["Auto", "Explicit", "shard_map"])
def test_gradients_are_clipped_after_their_sum_over_devices(mode):
    x, u = jnp.ones((4, 2, 2)), jnp.ones(2)
    op = functools.partial(jax_ext.indrnn, grad_clip=3.0)
    with jax.set_mesh(cpu_mesh("Auto" if mode == "Auto" else "Explicit", p=4)):
        if mode == "shard_map":
            op = jax.shard_map(op, in_specs=(P("p"), P()), out_specs=P("p"))
        x, u = jax.device_put((x, u), (P("p"), P()))
        # Each row's gradient is 1.
        assert jax.jit(jax.grad(lambda u: op(x, u).sum()))(u).tolist() == [3, 3]


@pytest.mark.parametrize("shape", [(0, 8, 4), (4, 0, 4), (4, 8, 0)])
@pytest.mark.parametrize("name", ["constant", "row"])
def test_empty_arrays(name, shape):
    subject, sizes = Subject(name), dict(zip("btd", shape, strict=True))
    compile_and_check(subject, subject, "Auto", specs_of(subject.axes, b="p", t="q"), **sizes)


def test_a_mesh_that_only_a_constraint_names():
    sharding = NamedSharding(cpu_mesh("Auto", p=4), P("p"))

    def run(x):
        return jax_ext.linear_scan(0.5, jax.lax.with_sharding_constraint(x, sharding))

    compiled = jax.jit(run).lower(np.ones((4, 2, 1), "f4")).compile()
    assert forward_shapes(compiled) == {(1, 2, 1)}
    assert compiled(np.ones((4, 2, 1), "f4"))[..., 0].tolist() == [[1, 1.5]] * 4


def test_two_meshes_in_one_program():
    b = np.ones((4, 2, 2), "f4")
    shardings = (
        NamedSharding(cpu_mesh("Auto", p=4), P("p")),
        NamedSharding(cpu_mesh("Auto", q=2, r=2), P("q", "r")),
    )
    run = jax.jit(
        lambda *both: tuple(jax_ext.linear_scan(0.5, b) for b in both),
        in_shardings=shardings,
        out_shardings=shardings,
    )
    assert forward_shapes(run.lower(b, b).compile()) == {(1, 2, 2), (2, 1, 2)}
    assert [h[..., 0].tolist() for h in run(b, b)] == [[[1, 1.5]] * 4] * 2


def test_a_sharded_executable_can_be_serialised():
    mesh, b = cpu_mesh("Auto", t=4), np.ones((4, 1), "f4")
    b = jax.device_put(b, NamedSharding(mesh, P("t")))
    lowered = jax.jit(functools.partial(jax_ext.linear_scan, 0.5)).lower(b)
    gc.collect()  # XLA has yet to call back.
    loaded = deserialize_and_load(
        *serialize(lowered.compile()), backend="cpu", execution_devices=list(mesh.devices)
    )
    assert np.asarray(loaded(b))[:, 0].tolist() == [1, 1.5, 1.75, 1.875]


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_gate_that_channels_share_does_not_decide_the_sharding(kind):
    with jax.set_mesh(cpu_mesh(kind, p=2, q=2)):
        a = jax.device_put(np.full((4, 2, 1), 0.5, "f4"), P("p"))
        b = jax.device_put(np.ones((4, 2, 6), "f4"), P(None, None, "q"))
        compiled = jax.jit(jax_ext.linear_scan).lower(a, b).compile()
        assert np.asarray(compiled(a, b)).tolist() == [[[1] * 6, [1.5] * 6]] * 4
    assert {shape[-1] for shape in forward_shapes(compiled)} == {3}


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_offsets(kind):
    with jax.set_mesh(cpu_mesh(kind, p=2)):
        offsets = jax.device_put(np.int32([0, 2, 2, 5]), P("p"))
        eager = jax_ext.segment_ids_from_offsets
        for convert in (eager, jax.jit(eager, static_argnums=1)):
            assert convert(offsets, 6).tolist() == [0, 0, 2, 2, 2, -1]


def test_pmap():
    arrays = RELU.draw(b=4)
    axes = {name: 0 if letters[0] == "b" else None for name, letters in RELU.axes.items()}
    results = jax.pmap(RELU, in_axes=(axes,), devices=jax.devices("cpu"))(arrays)
    assert_trees_close(results, RELU.expected(arrays)[0])


@pytest.mark.parametrize("mode", ["Explicit", "shard_map"])
def test_an_export_for_several_devices(mode):
    mesh, b = cpu_mesh("Explicit", p=4), np.ones((4, 2, 1), "f4")
    op = functools.partial(jax_ext.linear_scan, 0.5)
    sharding = NamedSharding(mesh.abstract_mesh, P("p"))
    types = jax.ShapeDtypeStruct(b.shape, b.dtype, sharding=sharding)

    def export(op):
        return jax.export.export(jax.jit(op), platforms=["cpu"], disabled_checks=OUR_TARGETS)(types)

    if mode == "shard_map":
        exported = export(jax.shard_map(op, mesh=sharding.mesh, out_specs=P("p")))
    else:
        with pytest.warns(UserWarning, match="gathers sharded operands in an exported program"):
            exported = export(op)
    with jax.set_mesh(mesh):
        result = jax.export.deserialize(exported.serialize()).call(jax.device_put(b, P("p")))
    assert np.asarray(result)[..., 0].tolist() == [[1, 1.5]] * 4


def test_score_matching_stays_on_the_kernels_and_on_its_shards():
    potential = Subject("potential")
    arrays = potential.draw(b=4, t=512, d=2)

    def loss(weight, arrays):
        arrays = arrays | {"weight": weight}
        return (jax.grad(lambda x: potential(arrays | {"x": x})[0].sum())(arrays["x"]) ** 2).sum()

    expected = jax.jit(jax.grad(loss))(arrays["weight"], arrays)
    with jax.set_mesh(cpu_mesh("Explicit", p=2, q=2)):
        arrays = jax.device_put(arrays, specs_of(potential.axes, b="p", t="q"))
        compiled = jax.jit(jax.grad(loss)).lower(arrays["weight"], arrays).compile()
        assert_close(compiled(arrays["weight"], arrays), expected, 1e-5)
    assert [name for name, _ in our_calls(compiled)] == ["forward", "backward"]
    assert transfers(compiled) == [("all-reduce", 2 * 5)]


@pytest.mark.parametrize(
    ("sizes", "spec"),
    [
        ({"p": 2, "q": 3}, P("p", "q")),
        ({"p": 2, "q": 3}, P(("q", "p"))),
        ({"p": 3, "q": 2, "r": 4}, P(("r", "p"), None, "q")),
        ({"p": 3, "q": 2, "r": 4}, P(None, "q")),
        ({"p": 5, "q": 1, "r": 6}, P("r", "q")),
    ],
)
def test_a_mesh_of_any_shape_is_read_off_its_tiles(sizes, spec):
    given = NamedSharding(jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes)), spec)
    hlo = given._to_xla_hlo_sharding(3)
    tiles = np.reshape(hlo.tile_assignment_devices(), (*hlo.tile_assignment_dimensions()[:3], -1))
    grid = DeviceGrid((GridAxis(tiles.size),)).fitted_to(tiles, range(3))
    assert grid.sharding(range(3))._to_xla_hlo_sharding(3) == hlo


@pytest.mark.parametrize("mode", ["jit", "shard_map"])
@pytest.mark.parametrize("name", ["relu", "constant", "sru", "rg_lru", "causal", "potential"])
def test_a_parameter_whose_gradient_is_summed_later_is_summed_once(name, mode):
    subject = Subject(name)
    arrays, cuts = subject.draw(b=4), {"b": "p"}
    shared = [name for name in floats_of(arrays) if "b" not in subject.axes[name]]
    later = {name: P(reduced={"p"}) for name in shared}
    specs = specs_of(subject.axes, **cuts)

    def op(arrays):
        arrays = arrays | {name: jax.reshard(arrays[name], later[name]) for name in shared}
        if mode == "jit":
            return subject(arrays)
        return jax.shard_map(subject, out_specs=specs_of(subject.result_axes, **cuts))(arrays)

    expected = subject.expected(arrays)
    with jax.set_mesh(cpu_mesh("Explicit", p=4)):
        assert_trees_close(jax.jit(with_gradients(op))(jax.device_put(arrays, specs)), expected)


def test_an_operand_that_has_yet_to_be_summed():
    def op(rows):
        u = jnp.einsum("bd,bd->d", rows, rows, out_sharding=P(unreduced={"p"}))
        return jax_ext.indrnn(jnp.ones((2, 2)), u)

    with jax.set_mesh(cpu_mesh("Explicit", p=4)):
        assert jax.jit(op)(jnp.ones((4, 2), out_sharding=P("p"))).tolist() == [[1, 1], [5, 5]]


@pytest.mark.parametrize("mode", ["Auto", "Explicit", "shard_map"])
def test_rg_lrus_carry_is_sharded_like_the_rows(mode):
    x = np.random.default_rng(0).normal(size=(4, 2, 3, 2)).astype("f4")
    start = jax_ext.RGLRUCarry(x[:, 0, 0], np.array([True, False, False, True]))

    def stream(carry, chunks):
        def step(carry, x):
            options = {"initial_carry": carry, "return_carry": True}
            return jax_ext.rg_lru(x, jnp.tile(x, 2), np.zeros(2, "f4"), **options)

        return jax.lax.scan(step, carry, chunks.swapaxes(0, 1))[0]

    expected = stream(start, x)
    with jax.set_mesh(cpu_mesh("Auto" if mode == "Auto" else "Explicit", p=4)):
        run = jax.shard_map(stream, out_specs=P("p")) if mode == "shard_map" else stream
        assert_trees_close(jax.jit(run)(*jax.device_put((start, x), P("p"))), expected)
