"""The selective scan on four CPU devices, where the tests of every op do not reach."""

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import NamedSharding

import selective
from problems import assert_trees_close
from selective import EVERYTHING, PER_STEP, draw
from subjects import cpu_mesh, forward_shapes

pytestmark = [
    pytest.mark.transforms,
    pytest.mark.filterwarnings("error:jax_ext"),
    pytest.mark.usefixtures("on_the_cpu"),
]


def cut(arrays, names, *spec):
    sharding = NamedSharding(cpu_mesh("Auto", p=4), P(*spec))
    return arrays | {name: jax.device_put(arrays[name], sharding) for name in names}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("groups", [(), (2,)], ids=str)
def test_boundaries_and_padding_anywhere_in_time(groups, reverse):
    arrays = draw((200,), 8, 4, 3, EVERYTHING, groups=groups)
    arrays["segment_ids"] = (
        np.random.default_rng(0).integers(-1, 2, (200, 4), np.int32).repeat(2, 1)
    )
    arrays["segment_ids"][::2] = np.roll(arrays["segment_ids"][::2], 1, 1)
    expected = selective.expected(arrays, reverse=reverse)
    for name in PER_STEP:
        arrays[name][arrays["segment_ids"] < 0] = np.nan
    selective.assert_same(
        selective.run(cut(arrays, PER_STEP, None, "p"), reverse=reverse), expected
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [12, 64, 108])
@pytest.mark.parametrize("uses", [(), EVERYTHING], ids=["plain", "everything"])
def test_a_backward_pass_on_whole_rows_follows_a_forward_one_on_shards(steps, uses, reverse):
    arrays = draw((2,), steps, 3, 2, uses)

    @jax.jit
    def forward(arrays):
        def of_delta(delta):
            return selective.ours(**arrays | {"delta": delta}, delta_softplus=True, reverse=reverse)

        return jax.vjp(of_delta, arrays["delta"])

    gradients = []
    for given in (arrays, cut(arrays, PER_STEP & arrays.keys(), None, "p")):
        results, pull_back = jax.device_get(forward(given))
        gradients.append(pull_back(jax.tree.map(np.cos, results)))
    assert_trees_close(*gradients)


@pytest.mark.parametrize(("groups", "shard"), [(4, (1, 4)), (8, (2, 2)), (2, (1, 4))])
def test_groups_are_cut_with_their_channels(groups, shard):
    arrays = draw((2,), 20, 16, 3, groups=(groups,))
    sharded = cut(arrays, ("x", "delta", "z"), None, None, "p")
    selective.assert_same(selective.run(sharded), selective.expected(arrays))
    compiled = jax.jit(lambda arrays: selective.ours(**arrays)).lower(sharded).compile()
    assert forward_shapes(compiled) == {(2, 20, *shard)}


def test_states_that_forget_at_once_pass_through_a_shard_of_padding():
    ones, ids = np.ones((8, 1), np.float32), np.int32([-1, -1, 0, 0, 0, 0, 0, 0])
    arrays = dict.fromkeys(("x", "delta", "b", "c"), ones)
    options = {"a": np.float32([[-np.inf]]), "initial_carry": 1.0, "segment_ids": ids}
    _, y = selective.ours(**cut(arrays, arrays, "p"), **options)
    np.testing.assert_array_equal(y[:, 0], ids + 1)
