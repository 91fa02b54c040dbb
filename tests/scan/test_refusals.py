"""What `scan` cannot do, it says while tracing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from scans import assert_same, normal

H, X, W = normal(3, 32), normal(5, 3, 32), 0.1 * normal(32, 32)

BREAKERS = {
    "dot_general": lambda h, x: (h @ W + x, h),
    "reduce_sum": lambda h, x: (h / h.sum(-1, keepdims=True), h),
    "cumsum": lambda h, x: (jnp.cumsum(h, -1), h),
    "slice": lambda h, x: (jnp.roll(h, 1, -1) + x, h),
    "rev": lambda h, x: (h[:, ::-1] + x, h),
    "reshape": lambda h, x: (h.reshape(32, 3).T + x, h),
    "gather": lambda h, x: (h[:, np.arange(32) // 2], h),
    "cond": lambda h, x: (lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, h), h),
    "lgamma": lambda h, x: (lax.lgamma(h), h),
    "bessel_i0e": lambda h, x: (jnp.i0(0.1 * h), h),
    "scan": lambda h, x: (lax.fori_loop(0, 3, lambda _, h: 0.5 * h + x, h), h),
    "debug_": lambda h, x: (h + x, jax.debug.callback(lambda _: None, x)),
}


@pytest.mark.parametrize("primitive", BREAKERS)
def test_the_message_has_the_primitive_its_line_and_the_way_out(primitive):
    step = BREAKERS[primitive]
    line = step.__code__.co_firstlineno
    message = rf'`{primitive}\w*` at \S*test_refusals\.py:{line}\b.*implementation="xla"'
    for entry in (jax_ext.scan, jax_ext.explain):
        with pytest.raises(ValueError, match=message):
            entry(step, H, X)
    assert_same(jax_ext.scan(step, H, X, implementation="xla"), lax.scan(step, H, X))


def test_a_square_state_may_not_meet_its_transpose():
    with pytest.raises(ValueError, match="mixes one axis of the state with another"):
        jax_ext.scan(lambda h, _: (h + h.T, None), W, length=3)


def test_a_key_in_the_state():
    def step(key, x):
        key, own = jax.random.split(key)
        return key, x + jax.random.normal(own)

    with pytest.raises(ValueError, match="`random_split`"):
        jax_ext.scan(step, jax.random.key(0), X)


def test_sixteen_state_values_is_the_limit():
    def step(state, x):
        return [x, *state[:-1]], state[-1]

    assert_same(jax_ext.scan(step, [H] * 16, X), lax.scan(step, [H] * 16, X))
    with pytest.raises(ValueError, match="17 values for each element, and the limit is 16"):
        jax_ext.scan(step, [H] * 17, X)


@pytest.mark.parametrize("count", [2001, 5000])
def test_two_thousand_operations_is_the_limit(count):
    def repeated(times):
        def step(h, x):
            for _ in range(times):
                h = lax.add(h, x)
            return h, None

        return step

    assert "add × 2000" in repr(jax_ext.explain(repeated(2000), H, X))
    with pytest.raises(ValueError, match="over 2,000 operations"):
        jax_ext.scan(repeated(count), H, X)


def adds(h, x):
    return h + x, h


BAD_CALLS = [
    (TypeError, "f must be a function", (None, H, X), {}),
    (TypeError, "must return a pair", (lambda h, x: h, H, X), {}),
    (TypeError, "must have the tree of init", (lambda h, x: ((h, h), h), H, X), {}),
    (TypeError, r"init is float32\[32\] and comes back as", (lambda h, x: (x, h), H[0], X), {}),
    (TypeError, r"xs\[1\] must be a numeric array", (adds, H, (X, "text")), {}),
    (TypeError, "must not be a masked array", (adds, H, np.ma.array(X)), {}),
    (TypeError, "reverse must be a static bool", (adds, H, X), {"reverse": 1.0}),
    (ValueError, "unroll must be at least 0", (adds, H, X), {"unroll": -1}),
    (ValueError, "implementation must be one of", (adds, H, X), {"implementation": "cuda"}),
    (ValueError, "length must be given", (adds, H), {}),
    (ValueError, "got 4 for length, 5 for xs", (adds, H, X, 4), {}),
    (ValueError, "must have a time axis", (adds, H, 1.0), {}),
    (ValueError, "do not broadcast together", (lambda h, x: (h, None), (H, H[:, :5]), X), {}),
    (ValueError, "xs has no leaves", (adds, H, None, 5), {"seq_lengths": 2}),
    (ValueError, r"xs\[1\] has shape \(5, 3\)", (adds, H, (X, X[..., 0])), {"seq_lengths": 2}),
    (ValueError, r"seq_lengths must have shape \(3,\)", (adds, H, X), {"seq_lengths": [1, 2]}),
    (ValueError, "only time and channels", (adds, H[:, 0], X[..., 0]), {"seq_lengths": [1, 2, 3]}),
    (
        ValueError,
        "segment_ids must have shape",
        (adds, H, X),
        {"segment_ids": np.zeros((3, 5), int)},
    ),
    (
        ValueError,
        "init must start with the batch axes",
        (lambda h, x: (h, x), H[0], X),
        {"seq_lengths": 2},
    ),
    (
        ValueError,
        "output must start with the batch",
        (lambda h, x: (h, h[0]), H, X),
        {"seq_lengths": 2},
    ),
    (ValueError, "cuts the batch axes", (lambda h, x: (h[::-1], h), H, X), {"seq_lengths": 2}),
    (TypeError, "initial_carry must have the tree", (adds, H, X), {"initial_carry": (H, H)}),
    (ValueError, "initial_carry must broadcast", (adds, H, X), {"initial_carry": W}),
    (TypeError, "must fit init's dtype", (adds, H, X), {"initial_carry": 1j}),
]


def test_bad_calls():
    for error, message, arguments, options in BAD_CALLS:
        with pytest.raises(error, match=message):
            jax_ext.scan(*arguments, **options)
