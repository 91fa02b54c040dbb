"""Runs a step under `jax_ext.scan` and under `lax.scan`, with all gradients, and compares them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ext
from cases.user_steps import CELLS
from problems import assert_close


def normal(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def operands_of(name, steps=37, batch=(3,), channels=5, dtype=np.float32):
    """A named cell's parameters, `init` and `xs`. The inputs have a mean, and `init` varies."""
    cell, seeds = CELLS[name], iter(range(100))
    shape = (*batch, channels)
    with jax.default_device(jax.devices("cpu")[0]):
        xs = cell.inputs(lambda: 0.3 + normal(steps, *shape, seed=next(seeds)).astype(dtype))
        init = cell.init(np.abs(0.1 * normal(*shape)).astype(dtype))
        return jax.device_get((cell.params(channels, dtype), init, xs))


def is_inexact(array):
    return jnp.issubdtype(jnp.result_type(array), jnp.inexact)


def with_gradients(function):
    """From a function of trees to one that also gives the gradients of all their floats."""

    def both(*operands):
        leaves, tree = jax.tree.flatten(operands)
        floats = {at: leaf for at, leaf in enumerate(leaves) if is_inexact(leaf)}

        def of_floats(moved):
            results = function(*tree.unflatten(moved.get(*pair) for pair in enumerate(leaves)))
            return list(filter(is_inexact, jax.tree.leaves(results))), results

        moved, pull_back, results = jax.vjp(of_floats, floats, has_aux=True)
        seeds = [normal(*x.shape, dtype=x.dtype, seed=at) for at, x in enumerate(moved)]
        return results, pull_back(
            [jnp.zeros_like(x) + s for x, s in zip(moved, seeds, strict=True)]
        )

    return both


def bound(step, params):
    """As `f`. It may promote as users' code does, while the suite forbids that to the library."""

    def f(state, x):
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return step(params, state, x)

    return f


def scanned(scan, step, **static):
    """A function of the step's parameters, `init`, `xs` and any options that are arrays."""

    def run(params, init, xs, options=None):
        return scan(bound(step, params), init, xs, **static, **options or {})

    return run


def assert_same(actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves_with_path(expected), strict=True)
    for own, (path, other) in pairs:
        name = jax.tree_util.keystr(path)
        assert own.dtype == other.dtype, name
        if is_inexact(other):
            assert_close(own, other, tolerance, name)
        else:
            np.testing.assert_array_equal(own, other, name, strict=True)


def check(step, *operands, oracle=lax.scan, tolerance=2e-5, implementation="kernel", **static):
    """The same results and gradients from `jax_ext.scan` as from the oracle."""
    ours = scanned(jax_ext.scan, step, implementation=implementation, **static)
    actual = jax.jit(with_gradients(ours))(*operands)
    # On a GPU, `lax.scan` reads memory that it has not yet written, which initcheck reports.
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(with_gradients(scanned(oracle, step, **static)))(*operands)
    assert_same(actual, expected, tolerance)
    return actual


def masked_scan(
    f,
    init,
    xs,
    *,
    reverse=False,
    time_major=True,
    initial_carry=None,
    reset_carry=False,
    seq_lengths=None,
    segment_ids=None,
):
    """The sequence options' meaning, as a `lax.scan` that tracks ids. Its padding must be sound."""
    leading = jax.tree.leaves(xs)[0].shape[:-1]
    axis = 0 if time_major else len(leading) - 1
    ids = jnp.moveaxis(jnp.zeros(leading, "int32") if segment_ids is None else segment_ids, axis, 0)
    if seq_lengths is not None:
        positions = jnp.arange(len(ids), dtype="int32").reshape(-1, *(1,) * (ids.ndim - 1))
        ids = jnp.where(positions < jnp.broadcast_to(seq_lengths, ids.shape), ids, -1)

    def where(holds, chosen, other):
        holds = jnp.broadcast_to(holds, ids.shape[1:])

        def pick(a, b):
            return jnp.where(lax.expand_dims(holds, range(holds.ndim, a.ndim)), a, b)

        return jax.tree.map(pick, chosen, other)

    def step(loop, own):
        (state, last_id, has_started), (x, this_id) = loop, own
        valid = this_id >= 0
        after, y = f(where(valid & has_started & (this_id != last_id), init, state), x)
        y = where(valid, y, jax.tree.map(jnp.zeros_like, y))
        return (where(valid, after, state), this_id, has_started | valid), y

    start = init if initial_carry is None else where(reset_carry, init, initial_carry)
    xs = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), xs)
    loop = start, jnp.full(ids.shape[1:], -1, "int32"), jnp.zeros(ids.shape[1:], bool)
    (final, _, _), ys = lax.scan(step, loop, (xs, ids), reverse=reverse)
    return final, jax.tree.map(lambda y: jnp.moveaxis(y, 0, axis), ys)
