"""A step's own derivative rules are honoured, in the order in which `lax.scan` applies them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from scans import assert_same, bound, check, normal

T, B, D = 21, 3, 4
H, X, W = normal(B, D), normal(T, B, D), 0.9 + 0.1 * normal(D)


def with_pull_back(rule):
    @jax.custom_vjp
    def identity(x):
        return x

    identity.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    return identity


clipped = with_pull_back(lambda g: jnp.clip(g, -0.5, 0.5))
normalised = with_pull_back(lambda g: g / (1 + jnp.linalg.norm(g)))
biased = with_pull_back(lambda g: g + 0.25)
halved = with_pull_back(lambda g: 0.5 * g)


@jax.custom_gradient
def rounded(x):
    return jnp.round(4 * x) / 4, lambda g: jnp.where(jnp.abs(x) < 2, g, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def fires(v, threshold, width):
    return (v > threshold[None]).astype(v.dtype)


def _fires_backward(width, saved, g):
    slope = g * jnp.exp(-width * jnp.abs(saved[0] - saved[1][None]))
    return slope, -slope.sum(0)


fires.defvjp(lambda v, t, width: (fires(v, t, width), (v, t)), _fires_backward)

STEPS = {
    "the state clipped": lambda w, h, x: (clipped(w * h + x), h),
    "the old state clipped, and read twice": lambda w, h, x: (w * (c := clipped(h)) + x, c * c),
    "a parameter clipped": lambda w, h, x: (clipped(w) * h + x, h),
    "a parameter normalised": lambda w, h, x: (jnp.tanh(normalised(w)) * h + x, h),
    "a parameter biased": lambda w, h, x: (biased(w) * h + x, h),
    "a parameter halved": lambda w, h, x: (halved(w) * h + x, h),
    "a parameter clipped under cond": lambda w, h, x: (
        lax.cond(w[0] > 0, clipped, jnp.sin, w) * h + x,
        h,
    ),
    "an input clipped, and read twice": lambda w, h, x: (w * h + (c := clipped(x)), (h, c.sum())),
    "an input normalised": lambda w, h, x: (w * h + normalised(x), h),
    "an output clipped": lambda w, h, x: (w * h + x, clipped(h) * w),
    "an output normalised": lambda w, h, x: (w * h + x, normalised(h)),
    "custom_gradient": lambda w, h, x: (rounded(0.5 * w * h + x), h),
    "a rule that sums over rows": lambda w, h, x: (0.5 * h + x - (s := fires(h, w, 2.0)), s),
    "a rule that closes over an array": lambda w, h, x: (
        with_pull_back(lambda g: g * np.linspace(0, 1, D, dtype="f4")[None])(w * h + x),
        h,
    ),
    "a detached reset": lambda w, h, x: (w * h * lax.stop_gradient(jnp.cos(h)) + x, h),
    "straight through": lambda w, h, x: (w * (h + lax.stop_gradient(jnp.sign(h) - h)) + x, h),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", STEPS)
def test_a_rule_gives_the_gradients_of_lax_scan(name, implementation):
    check(STEPS[name], W, H, X, implementation=implementation)


def test_steps_that_differ_only_in_a_rule_are_two_cells():
    def gradients(scan):
        def of(rule):
            return jax.grad(lambda xs: scan(lambda h, x: (rule(h + x), h), H, xs)[1].sum())(X)

        return of(clipped), of(halved)

    assert_same(jax.jit(lambda: gradients(jax_ext.scan))(), gradients(lax.scan))


def test_an_unused_output_gives_no_gradient_its_nan():
    def gradient(scan):
        def step(h, x):
            return 0.5 * h + x, (h, jnp.sqrt(h - h))

        return jax.grad(lambda xs: scan(step, H, xs)[1][0].sum())(X)

    assert_same(gradient(jax_ext.scan), gradient(lax.scan))


def test_a_gradient_that_nothing_reaches_is_zero():
    def loss(other, init):
        def step(state, x):
            return (0.5 * state[0] + x, state[1] * other), state[0]

        return jax_ext.scan(step, (H, init), X)[1].sum()

    assert not any(each.any() for each in jax.grad(loss, (0, 1))(H, H))


OUT_OF_ORDER = {
    "normalised": (lambda w, h, x: (normalised(w * h + x), h), H),
    "centred": (
        lambda w, h, x: (with_pull_back(lambda g: g - g.mean(0, keepdims=True))(w * h + x), h),
        H,
    ),
    "clipped for all rows": (lambda w, s, x: ((s[0] * s[1] + x, clipped(w * s[1])), s[0]), (H, W)),
    "biased for all rows": (lambda w, s, x: ((s[0] * s[1] + x, biased(w * s[1])), s[0]), (H, W)),
}


@pytest.mark.parametrize("name", OUT_OF_ORDER)
def test_a_rule_that_needs_a_sum_first_is_refused(name):
    step, init = OUT_OF_ORDER[name]
    with pytest.raises(ValueError, match=r'test_rules\.py:\d+.*implementation="xla"'):
        check(step, W, init, X)
    assert "refused" in jax_ext.explain(bound(step, W), init, X).facts["Backward pass"]
    check(step, W, init, X, implementation="xla")


def test_a_rule_that_raises_does_no_harm_until_it_is_needed():
    def refuse(_):
        raise NotImplementedError("no gradient")

    def step(h, x):
        return h + with_pull_back(refuse)(x), with_pull_back(refuse)(h)

    assert_same(jax_ext.scan(step, H, X), lax.scan(step, H, X))
    with pytest.raises(NotImplementedError, match="no gradient"):
        jax.grad(lambda xs: jax_ext.scan(step, H, xs)[1].sum())(X)
