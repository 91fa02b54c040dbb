"""The shapes that states, inputs and steps can take, and where each part of a step then runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext
from scans import assert_same, bound, check, masked_scan, normal
from subjects import our_calls

T, B, D = 21, 3, 4
H, X, W = normal(B, D), normal(T, B, D), 0.5 * normal(D)
FORMS = {}


def form(params=W, init=H, xs=X, before="nothing", after="nothing"):
    def register(step):
        FORMS[step.__name__] = step, (params, init, xs), before, after
        return step

    return register


@form((normal(6, D), normal(D, 2)), xs=normal(T, B, 6), before="dot_general", after="dot_general")
def projections(p, h, x):
    h = jnp.tanh(0.5 * h + jax.nn.silu(x @ p[0]))
    return h, jax.nn.relu(h) @ p[1]


@form(normal(D, 2 * D), before="dot_general")
def gates_cut_from_one_product(w, h, x):
    gate, candidate = jnp.split(x @ w, 2, -1)
    h += jax.nn.sigmoid(gate) * (candidate - h)
    return h, h


@form(normal(D, D), before="dot_general", after="reduce_sum")
def checkpointed_and_jitted(w, h, x):
    h = jax.checkpoint(lambda h, x: jax.jit(jnp.sin)(h + x @ w))(h, x)
    return h, h.sum(-1)


@form(init=normal(B, D, 2), xs=normal(T, B, D, 3))
def interleaved_pieces(w, h, x):
    a, b = h[..., 0], h[..., -1]
    h = jnp.stack([w * a - x[..., 0] * b, jnp.tanh(a + x[..., 2])], -1)
    return h, h


@form(init=normal(2, B, D), xs=normal(T, 2, B, D))
def pieces_on_the_first_axis(w, h, x):
    (a, b), (u, v) = h, x
    h = jnp.stack([w * b + u, jnp.sin(a) * v])
    return h, h


@form(normal(3, 1, D), init=normal(3, B, D))
def a_delay_line(w, h, x):
    taps = w * h
    return jnp.concatenate([(x + 0.3 * taps[2])[None], h[:-1]]), taps[0] + taps[1]


@form(init=normal(B, 3 * D))
def unequal_parts(w, h, x):
    one, two = h[:, :D], h[:, D:]
    return jnp.concatenate([w * two[:, D:] + x, jnp.sin(two) * 0.9], 1), one


@form(init=normal(B, D, 3))
def padded_flipped_and_strided(w, h, x):
    shifted = jnp.pad(h[..., :-1], [(0, 0), (0, 0), (1, 0)]) + x[..., None]
    return 0.5 * shifted + 0.25 * h[..., ::-1], h[..., ::2]


@form(xs=normal(T, B, D + 1), before="slice × 2, logistic")
def one_gate_for_all_channels(w, h, x):
    h = jax.nn.sigmoid(x[:, :1]) * h + w * x[:, 1:]
    return h, h


@form(init=(H, np.float32(0.9), np.int32(0)))
def a_scalar_state_and_a_counter(w, state, x):
    h, power, count = state
    h, power = 0.9 * h + w * x, power * 0.9
    return (h, power, count + 1), (h / (1 - power), power, count)


@form(init=(H, 1 + W**2))
def a_state_that_rows_share(w, state, x):
    mean, variance = state
    gain = variance / (variance + jnp.exp(w))
    return (mean + gain * (x - mean), (1 - gain) * variance + 0.1), (mean, gain)


@form(init=(H, 2 * H))
def states_that_never_meet(w, state, x):
    return (w * state[0] + x, jnp.cos(state[1])), state[0] * state[1]


@form(init=(normal(B, 1), normal(1, D)), xs=normal(T))
def states_that_only_broadcast(_, state, x):
    return (0.5 * state[0] + x, jnp.sin(state[1] + x)), (state[0] * state[1])


@form(init=normal(B, D, D), after="reduce_sum")
def an_outer_product(w, h, x):
    h = w[:, None] * w * h + x[:, :, None] * x[:, None, :]
    return h, (h * x[:, None]).sum(-1)


@form(init=normal(D, B))
def a_transposed_state(w, h, x):
    h = (w * h.T + x).T
    return h, h.T


@form((0.5 * H, np.float32(0.3), normal(B, 1)))
def parameters_that_broadcast_on_any_axis(p, h, x):
    h = p[0] * h + p[1] * x + p[2]
    return h, h


@form(init=(H, H > 0, np.zeros((B, D), np.uint8)), xs=(X, X > 1, (9 * X).astype(np.int8)))
def integers_and_bools(w, state, x):
    h, was_high, count = state
    h = jnp.where(x[1] | was_high, 0, w * h) + x[0] + count / 255
    count += (40 * x[2]).astype(np.uint8)
    return (h, x[0] > 0.5, count), (h, was_high, count)


@form(init=np.zeros((B, D), np.int32))
def only_an_integer_state(w, count, x):
    count += x > 0
    return count, w * x * count


@form(0.6 * normal(D, dtype="c8"), normal(B, D, dtype="c8"), (normal(T, B, D, dtype="c8"), X))
def complex_numbers(w, h, x):
    h = w * h / (1 + jnp.abs(w)) + x[0] * x[1]
    return h, (h, h.real)


@form(init=(normal(B, D, dtype="c8"), np.complex64(1j)), xs=normal(T, B, 1, dtype="c8"))
def complex_numbers_that_broadcast(w, state, x):
    h, phase = state
    return (w * h + x * phase, phase * jnp.exp(0.3j)), (h.imag, phase)


@form(init=(H, H))
def a_state_that_is_an_input(w, state, x):
    return (w * state[0] + x - state[1], x), state


@form()
def a_state_that_stays_and_outputs_that_ignore_it(w, h, x):
    return h, {"input": x, "same": (h, h), "constant": 1.5, "param": w, "none": None}


@form(before="reduce_max", after="reduce_sum, div")
def reductions_on_both_sides(w, h, x):
    h = w * h + jnp.exp(x - x.max(-1, keepdims=True))
    return h, h / (h * h).sum(-1, keepdims=True)


@form(after="mul")
def an_output_that_fans_out(w, h, x):
    return w * h + x, h[..., None] * jnp.arange(5.0)


@form(normal(7, D), xs=np.arange(T * B, dtype=np.int32).reshape(T, B) % 7, before=None)
def an_embedding(table, h, token):
    h = 0.5 * h + jnp.take(table, token, 0)
    return h, None


@form(np.float32(0.8), np.float32(0), normal(T))
def scalars(w, h, x):
    return w * h + x, h


@form(init=None, before="mul, sin", after=None)
def no_state(w, _, x):
    return None, jnp.sin(w * x)


@pytest.mark.sanitize
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_a_form_agrees_with_lax_scan(name, reverse):
    step, operands, *_ = FORMS[name]
    check(step, *operands, reverse=reverse)


@pytest.mark.parametrize("name", FORMS)
def test_only_what_must_runs_outside_the_kernel(name):
    step, (params, init, xs), before, after = FORMS[name]
    facts = jax_ext.explain(bound(step, params), init, xs).facts
    assert before in (None, facts["Before the kernel"])
    assert after == facts.get("After the kernel")


def test_no_inputs(implementation):
    check(lambda w, h, _: (jnp.sin(h + w), h), W, H, None, length=40, implementation=implementation)


@pytest.mark.parametrize("shape", [(0, B, D), (T, 0, D), (T, B, 0)])
def test_empty_arrays(shape, implementation):
    operands = normal(shape[-1]), normal(*shape[1:]), normal(*shape)
    check(lambda w, h, x: (w * h + x, h), *operands, implementation=implementation)


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_noise_from_a_key_for_each_step(kind):
    def step(w, h, key):
        before, after = jax.random.split(key)
        h = 0.5 * h + jnp.sin(w * jax.random.normal(before, h.shape))
        return h, jax.random.permutation(after, h)

    check(step, W, H, jax.random.split(jax.random.key(0, impl=kind), T))


@pytest.mark.parametrize("time_major", [True, False])
def test_a_callback_sees_one_step_at_a_time(time_major):
    def step(h, x):
        return h + jax.pure_callback(lambda x: np.cumsum(x, 1), x, x), h

    xs = X if time_major else X.swapaxes(0, 1)
    actual = jax_ext.scan(step, H, xs, time_major=time_major)
    assert_same(actual, masked_scan(step, H, xs, time_major=time_major))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", None])
@pytest.mark.parametrize("init", [0, 0.0])
def test_a_python_scalar_takes_the_steps_type(init, dtype, implementation, standard_promotion):
    def step(h, x):
        return (h + (1 if x is None else x),) * 2

    xs = dtype and jnp.arange(4).astype(dtype)
    actual = jax_ext.scan(step, init, xs, 4, implementation=implementation)
    expected = lax.scan(step, init, xs, 4)
    assert_same(actual, expected)
    assert [x.weak_type for x in actual] == [x.weak_type for x in expected]


def test_a_python_bool_as_the_state():
    def step(h, x):
        return h | (x > 1), h

    assert_same(jax_ext.scan(step, False, X[:, 0, 0]), lax.scan(step, False, X[:, 0, 0]))


def test_new_values_of_closed_over_arrays_give_the_same_program():
    def source(w):
        return jax_ext.explain(lambda h, x: (jnp.sin(h) * w + x, h), H, X).cuda

    assert source(jnp.float32(0.5)) == source(jnp.float32(0.25))
    assert source(H) == source(2 * H)


def test_a_second_call_of_one_step_compiles_nothing(caplog):
    def step(h, x):
        return h + x, h

    first = jax_ext.scan(step, H, X)
    with jax.log_compiles():
        assert_same(jax_ext.scan(step, H, X), first, 0)
    assert "Compiling" not in caplog.text


def test_two_lambdas_with_one_name_are_two_cells():
    steps = [lambda h, x, scale=scale: (scale * h + x, h) for scale in (0.5, 0.25)]
    both = jax.jit(lambda scan: [scan(f, H, X) for f in steps], static_argnums=0)
    assert_same(both(jax_ext.scan), both(lax.scan))


def test_no_tracer_outlives_its_trace():
    with jax.checking_leaks():
        check(lambda w, h, x: (jax.nn.relu(w * h + x), h), W, H, X)


def test_a_kernel_writes_nothing_that_goes_unused():
    def step(h, x):
        return jnp.sin(h) + x[0] * x[1], (h, 2 * h)

    def loss(scan, xs):
        return (scan(step, H, xs)[1][1] ** 2).sum()

    def run(scan):
        return jax.jit(lambda xs: jax.grad(loss, 1)(scan, xs)[0])

    calls = our_calls(run(jax_ext.scan).lower((X, X)).compile())
    assert [shapes.count(X.shape) for _, shapes in calls] == [1, 1]
    assert_same(run(jax_ext.scan)((X, 2 * X)), run(lax.scan)((X, 2 * X)))
