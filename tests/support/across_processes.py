"""One of two processes that run sharded calls together: `RANK ADDRESS SUBJECT...`."""

import faulthandler
import sys

import jax
import numpy as np

from problems import assert_trees_close
from subjects import Subject, specs_of, transfers, with_gradients


def check(subject, cut):
    arrays = subject.draw(b=4, t=96, d=8)
    with jax.default_device(jax.local_devices()[0]):
        expected = jax.device_get(subject.expected(arrays))
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))

    def placed(array, spec):
        sharding = jax.NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    sharded = jax.tree.map(placed, arrays, specs_of(subject.axes, **{cut: "x"}))
    compiled = jax.jit(with_gradients(subject)).lower(sharded).compile()
    results = compiled(sharded)
    assert results[0][-1].addressable_shards[0].data.size == expected[0][-1].size // 2
    for actual, whole in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        (own,) = actual.addressable_shards
        assert_trees_close(np.asarray(own.data), whole[own.index], 2e-5)
    print(subject.name, cut, *sorted({kind for kind, _ in transfers(compiled)}), flush=True)


if __name__ == "__main__":
    # A rank whose peer has failed would wait for ever.
    faulthandler.dump_traceback_later(240, exit=True)
    rank, address, *names = sys.argv[1:]
    jax.distributed.initialize(address, 2, int(rank), [0], coordinator_bind_address=address)
    for subject in map(Subject, names):
        for cut in "bt" if "gates" in subject.axes else "btd":
            check(subject, cut)
