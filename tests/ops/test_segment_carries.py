"""`num_segments`: each packed segment has a carry of its own."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from problems import assert_trees_close
from scans import assert_same, normal
from subjects import SUBJECTS, Subject, with_gradients

NAMES = [name for name in SUBJECTS if "reset_carry" in SUBJECTS[name][1] and "entr" not in name]
S = 5
# An id with three runs, one past the tables, one without steps, short runs, and padding.
IDS = np.int32(
    [
        np.repeat([2, 0, -1, 2, 7, 1, 2, 3, -1], [1, 18, 2, 2, 4, 1, 9, 2, 1]),
        np.repeat([-1, 4, -1, 4, 1], [3, 16, 1, 3, 17]),
        np.full(40, -1),
    ]
)


def runs_of(ids, reverse):
    """Each segment's id and steps, in the order of consumption."""
    groups = itertools.groupby(range(len(ids)), lambda step: int(ids[step]))
    runs = [(own, list(steps)) for own, steps in groups]
    runs = [(own, slice(steps[0], steps[-1] + 1)) for own, steps in runs if own >= 0]
    return runs[::-1] if reverse else runs


def called(name, arrays, **options):
    carry, output = SUBJECTS[name][0](**arrays, return_carry=True, **options)
    return getattr(carry, "state", carry), output


def each_alone(name, ids, resets, reverse, arrays):
    """The meaning, from a call for each segment. One with no valid step gives an unused entry."""
    axes, count = SUBJECTS[name][1], resets.shape[1]

    def alone(row, entry, steps, **options):
        own = {k: x[row : row + 1, steps] if "t" in axes[k] else x for k, x in arrays.items()}
        own["initial_carry"] = arrays["initial_carry"][row : row + 1, entry % count]
        own["reset_carry"] = np.bool_([entry >= count or resets[row, entry]])
        return called(name, own, reverse=reverse, implementation="kernel", **options)

    carries, outputs = [], []
    for row, own_ids in enumerate(ids):
        unused = [alone(row, i, slice(None), seq_lengths=np.int32([0])) for i in range(count)]
        entries, output = {i: each[0] for i, each in enumerate(unused)}, unused[0][1]
        for entry, steps in runs_of(own_ids, reverse):
            entries[entry], own = alone(row, entry, steps)
            output = output.at[:, steps].set(own)
        carries.append(jnp.stack([entries[i] for i in range(count)], 1))
        outputs.append(output)
    return jnp.concatenate(carries), jnp.concatenate(outputs)


def drawn(name, ids, count, channels):
    subject = Subject(name)
    arrays = subject.draw(b=len(ids), t=ids.shape[1], d=channels)
    arrays = {k: x for k, x in arrays.items() if k not in ("seq_lengths", "segment_ids")}
    start = arrays["initial_carry"]
    del arrays["reset_carry"]
    return arrays | {"initial_carry": normal(len(ids), count, *start.shape[1:]) / 2}


def check(name, ids, count, channels=3, reverse=False, time_major=False, implementation="kernel"):
    arrays, axes = drawn(name, ids, count, channels), SUBJECTS[name][1]
    resets = np.arange(len(ids) * count).reshape(-1, count) % 4 == 1
    options = {"reverse": reverse, "implementation": implementation, "num_segments": count}

    def packed(arrays):
        arrays = arrays | {"segment_ids": ids, "reset_carry": resets}
        if not time_major:
            return called(name, arrays, **options)
        turned = {k: x.swapaxes(0, 1) if "t" in axes[k] else x for k, x in arrays.items()}
        carry, output = called(name, turned, time_major=True, **options)
        return carry, output.swapaxes(0, 1)

    expected = with_gradients(functools.partial(each_alone, name, ids, resets, reverse))(arrays)
    assert_trees_close(jax.jit(with_gradients(packed))(arrays), expected, 2e-5)


@pytest.mark.sanitize
@pytest.mark.pairwise
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("channels", [3, 64])
def test_each_entry_is_its_segment_alone(name, reverse, time_major, channels, implementation):
    check(name, IDS, S, channels, reverse, time_major and name != "user", implementation)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["relu", "tanh", "complex", "rg_lru", "selective", "causal"])
@pytest.mark.parametrize("channels", [1, 96])
def test_entries_of_a_long_row(name, channels):
    """A GPU splits it. Segments end with slices, and between them."""
    ids = np.repeat(np.int32([3, 0, 1, 2, 0, -1]), [1024, 1, 1, 1022, 2049, 3])[None]
    check(name, ids, 4, channels)


@pytest.mark.parametrize("taps", [1, 2, 40, 70])
@pytest.mark.parametrize("activation", [None, "silu"])
def test_a_filter_may_be_wider_than_its_segments(taps, activation, implementation):
    ids = np.repeat(np.int32([1, 0, 2, 1]), [100, 1, 30, 9])
    op = functools.partial(jax_ext.causal_conv, activation=activation, return_carry=True)

    def packed(arrays):
        return op(**arrays, segment_ids=ids, num_segments=3, implementation=implementation)

    def alone(arrays):
        x, w, starts = (arrays[name] for name in ("x", "w", "initial_carry"))
        runs = [op(x[steps], w, initial_carry=starts[i]) for i, steps in runs_of(ids, False)]
        return jnp.stack([runs[at][0] for at in (1, 3, 2)]), jnp.concatenate([x[1] for x in runs])

    arrays = {"x": normal(140, 8), "w": normal(taps, 8) / 4}
    arrays["initial_carry"] = normal(3, taps - 1, 8)
    assert_trees_close(*(with_gradients(f)(arrays) for f in (packed, alone)), 2e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_stays_in_an_entry_that_nothing_reads(name, implementation):
    ids = np.int32([[0, 0, 2, 2, 2, -1]])
    arrays = drawn(name, ids, 3, 2) | {"segment_ids": ids, "reset_carry": np.bool_([[0, 0, 1]])}
    dirty = arrays["initial_carry"].copy()
    dirty[:, 1:] = np.nan
    if name in ("complex", "user"):  # Their own work on the carry would spread it.
        dirty[:, 1:] = 100

    def outputs(arrays):
        return called(name, arrays, num_segments=3, implementation=implementation)[1]

    run = jax.jit(with_gradients(outputs))
    actual, expected = run(arrays | {"initial_carry": dirty}), run(arrays)
    assert_trees_close(actual, expected, 0)


def test_without_an_initial_carry_every_entry_is_nothing(implementation):
    options = {"segment_ids": [1, 1, 5, 0], "num_segments": 3, "implementation": implementation}
    x = jnp.arange(1.0, 5.0)[:, None]
    carry, _ = jax_ext.linear_scan(1.0, x, return_carry=True, **options)
    assert carry[:, 0].tolist() == [4, 3, 0]
    carry, _ = jax_ext.causal_conv(x, jnp.ones((3, 1)), return_carry=True, **options)
    assert carry[..., 0].tolist() == [[0, 4], [1, 2], [0, 0]]
    carry, _ = jax_ext.scan(lambda h, x: (h + x, None), jnp.full(1, 10.0), x, **options)
    assert carry[:, 0].tolist() == [14, 13, 10]
    carry, _ = jax_ext.rg_lru(x, jnp.zeros((4, 2)), jnp.zeros(1), return_carry=True, **options)
    assert carry.started.tolist() == [True, True, False]


@pytest.mark.parametrize("cut", [0, 1, 4, 9])
def test_chunks_pass_on_whether_each_entry_has_started(cut, implementation):
    ids, x, gates = np.int32([2, 2, 0, 0, 0, 0, -1, 1, 1]), normal(9, 3), normal(9, 6)

    def run(steps, carry):
        options = {"segment_ids": ids[steps], "num_segments": 4, "initial_carry": carry}
        options |= {"return_carry": True, "implementation": implementation}
        return jax_ext.rg_lru(x[steps], gates[steps], -jnp.ones(3), **options)

    middle, first = run(slice(cut), None)
    carry, second = run(slice(cut, None), middle)
    assert_same((carry, jnp.concatenate([first, second])), run(slice(None), None))


def test_states_of_any_shape_and_dtype(implementation):
    def step(state, x):
        pair, count, is_odd, z = state
        pair = jnp.stack([pair[..., 1], pair[..., 0] + x], -1)
        return (pair, count + 1, ~is_odd, z * 1j + x.astype(z.dtype)), pair[..., 0]

    def states(*leading):
        counts = np.arange(np.prod(leading), dtype="int32").reshape(leading)
        wide = normal(*leading, 4, 2), normal(*leading, 4, dtype="c8")
        return wide[0], counts, counts % 3 == 0, wide[1]

    ids, xs = np.int32([[1, 1, 1, 0, 0], [2, -1, 9, 9, 0]]).T, normal(5, 2, 4)
    init, starts = states(2), states(2, 3)
    options = {"segment_ids": ids, "num_segments": 3, "implementation": implementation}
    carry, _ = jax_ext.scan(step, init, xs, initial_carry=starts, **options)
    for row, entry in np.ndindex(2, 3):
        own, start = (jax.tree.map(lambda x, at=(row, entry): x[at], y) for y in (carry, starts))
        assert_same(own, lax.scan(step, start, xs[ids[:, row] == entry, row])[0])


@pytest.mark.parametrize("name", ["sru", "selective"])
def test_no_array_holds_every_state(name):
    ids = np.repeat(np.arange(4, dtype="int32"), 512)[None]
    arrays = drawn(name, ids, 4, 64) | {"segment_ids": ids}
    plain = arrays | {"initial_carry": arrays["initial_carry"][:, 0]}

    def memory(arrays, **options):
        run = with_gradients(lambda x: called(name, x, implementation="kernel", **options))
        return jax.jit(run).lower(arrays).compile().memory_analysis().temp_size_in_bytes

    assert memory(arrays, num_segments=4) - memory(plain) < ids.size * 64 * 4 / 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"segment_ids": None}, ValueError, "num_segments needs segment_ids"),
        ({"num_segments": 0}, ValueError, "num_segments must be at least 1"),
        ({"num_segments": 2**21}, ValueError, "num_segments must be at most"),
        ({"num_segments": 2.0}, TypeError, "num_segments"),
        ({"initial_carry": np.zeros((2, 4))}, ValueError, r"initial_carry.*\(2, 3, 4\)"),
        ({"reset_carry": np.zeros(2, bool)}, ValueError, r"reset_carry.*\(2, 3\).*then S"),
    ],
)
def test_bad_options_are_named(options, error, message):
    options = {"segment_ids": np.zeros((2, 5), "int32"), "num_segments": 3} | options
    with pytest.raises(error, match=message):
        jax_ext.linear_scan(0.5, np.zeros((2, 5, 4)), **options)
    xs = np.zeros((2, 5, 4), "f4")
    with pytest.raises(error, match=message):
        jax_ext.scan(lambda h, x: (h + x, h), xs[:, 0], xs, time_major=False, **options)


def _scanned(x, **options):
    return jax_ext.scan(lambda h, x: (h + x,) * 2, x[:, 0], x, time_major=False, **options)[1]


@pytest.mark.parametrize(
    ("op", "state"),
    [
        (lambda x, **options: jax_ext.linear_scan(0.5, x, **options), (4,)),
        (lambda x, **options: jax_ext.causal_conv(x, jnp.ones((3, 4)), **options), (2, 4)),
        (lambda x, **options: jax_ext.selective_scan(x, x, -x[0, :4], x, x, **options), (4, 4)),
        (_scanned, (4,)),
    ],
    ids=["linear", "causal", "selective", "user"],
)
def test_a_carry_for_each_row_is_not_taken_for_entries(op, state):
    def run(rows, carry):
        ids = jnp.zeros((rows, 5), int)
        return op(jnp.ones((rows, 5, 4)), initial_carry=carry, segment_ids=ids, num_segments=2)

    carry = jnp.arange(2.0 * np.prod(state)).reshape(2, *state)
    with pytest.raises(ValueError, match="for each row or for each segment"):
        run(2, carry)
    np.testing.assert_array_equal(run(2, carry[None]), run(3, carry)[:2])
