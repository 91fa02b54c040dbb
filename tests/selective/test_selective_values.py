"""The selective scan's results and gradients, against an oracle and worked values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
import selective
from problems import REAL_DTYPES, TEXTURES, assert_close, weakly_typed
from selective import EVERYTHING, OPTIONAL, check, draw


def test_the_last_state_and_the_step_sizes_gradient(implementation):
    def run(delta):
        a, b = -np.log([[2.0, 4.0]]), np.float32([[3, 5]] * 2)
        options = {"return_carry": True, "implementation": implementation}
        carry, y = jax_ext.selective_scan([[1.0], [2.0]], delta, a, b, np.ones((2, 2)), **options)
        return y.sum(), (carry, y)

    gradient, (carry, y) = jax.grad(run, has_aux=True)(jnp.ones((2, 1)))
    np.testing.assert_allclose(y[:, 0], [8, 18.75], 1e-6)
    np.testing.assert_allclose(carry[0], [7.5, 11.25], 1e-6)
    np.testing.assert_allclose(gradient[:, 0], [10.75, 13.227411], 1e-6)


def test_a_decay_that_underflows(implementation):
    def run(delta):
        ones, options = jnp.ones((3, 1)), {"delta_softplus": True, "implementation": implementation}
        y = jax_ext.selective_scan(ones, delta, [[-16.0]], ones, ones, **options)
        return y.sum(), y

    gradient, y = jax.grad(run, has_aux=True)(jnp.float32([[1], [100], [1]]))
    np.testing.assert_allclose(y[:, 0], [1.3132617, 100, 1.3132618], 1e-6)
    np.testing.assert_allclose(gradient[:, 0], [0.731059, 1, 0.731058], 2e-6)


def test_the_softplus_keeps_its_digits_at_every_scale(implementation):
    logits = np.linspace(-30, 30, 601, dtype=np.float32)[None]
    ones, options = np.ones_like(logits), {"delta_softplus": True, "implementation": implementation}
    y = jax_ext.selective_scan(ones, logits, -ones.T, [[1.0]], [[1.0]], **options)
    np.testing.assert_allclose(y, np.logaddexp(logits.astype(float), 0), 3e-6)


def test_the_softplus_has_no_kink_at_0(implementation):
    def softplus(logit):
        one, options = jnp.ones((1, 1)), {"delta_softplus": True, "implementation": implementation}
        return jax_ext.selective_scan(one, logit * one, -one, one, one, **options).sum()

    assert jax.hessian(softplus)(0.0) == pytest.approx(0.25)
    assert jax.grad(lambda at: jax.value_and_grad(softplus)(at)[0])(0.0) == pytest.approx(0.5)


@pytest.mark.parametrize("name", selective.PER_STEP)
def test_a_weakly_typed_operand_is_not_rounded(name, implementation):
    arrays, exact = draw((2,), 100, 3, 2, dtype="bfloat16"), draw((2,), 100, 3, 2, seed=1)[name]
    options = {"delta_softplus": True, "implementation": implementation}
    carry, y = selective.ours(**arrays | {name: weakly_typed(exact)}, **options)
    wide_carry, wide = selective.ours(**arrays | {name: exact}, **options)
    assert_close(carry, wide_carry, 1e-6)
    np.testing.assert_array_equal(y, wide.astype("bfloat16"), strict=True)


def test_states_that_forget_at_once_pass_through_padding(implementation):
    ones, ids = np.ones((400, 1), np.float32), np.repeat(np.int32([-1, 0]), 200)
    options = {"initial_carry": 1.0, "segment_ids": ids, "implementation": implementation}
    y = jax_ext.selective_scan(ones, ones, [[-np.inf]], ones, ones, **options)
    np.testing.assert_array_equal(y[:, 0], ids + 1)


# Rows, steps, channels and states. A GPU cuts the rows of over 190 steps into chunks.
SHAPES = {
    "one step": ((3,), 1, 40, 16),
    "one slice": ((2,), 16, 32, 16),
    "a step more": ((2,), 17, 33, 4),
    "no rows": ((), 50, 5, 1),
    "two batch axes": ((2, 3), 35, 3, 7),
    "two rounds": ((2,), 41, 37, 21),
    "many rounds": ((1,), 37, 34, 256),
    "chunks": ((2,), 777, 70, 16),
    "chunks and rounds": ((1,), 420, 9, 38),
    "many chunks": ((1,), 20011, 2, 3),
    "large shares": ((3,), 1400, 33, 16),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("uses", [(), EVERYTHING], ids=["plain", "everything"])
def test_selective_shapes(shape, uses, implementation):
    arrays = draw(*SHAPES[shape], uses)
    check(arrays, implementation, reverse=len(shape) % 2 == 0, time_major=len(shape) % 3 == 0)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("groups", [(), (1,), (3,), (36,)], ids=str)
def test_selective_dtypes_and_groups(dtype, groups, implementation):
    arrays = draw((2,), 301, 36, 16, EVERYTHING, groups=groups, dtype=dtype)
    check(arrays, implementation, reverse=dtype == "float16", time_major=dtype == "bfloat16")


@pytest.mark.parametrize("groups", [((), (2,)), ((4,), (1,)), ((2,), (3,))], ids=str)
def test_b_and_c_may_have_different_groups(groups, implementation):
    arrays, other = (draw((2,), 20, 12, 5, groups=each) for each in groups)
    check(arrays | {"c": other["c"]}, implementation)


@pytest.mark.parametrize("name", EVERYTHING)
def test_each_option_alone(name, implementation):
    arrays = draw((3,), 40, 6, 5, [name])
    check(arrays | {"delta": abs(arrays["delta"]) + 4}, implementation, delta_softplus=False)


@pytest.mark.parametrize("texture", TEXTURES)
def test_errors_do_not_add_up_over_steady_inputs(texture, implementation):
    arrays = draw((), 8192, 8, 16)
    arrays["a"] = -np.arange(1, 17, dtype=np.float32) * np.ones((8, 1), np.float32)
    arrays["delta"] = arrays["delta"] / 4 - 1
    for name in selective.PER_STEP:
        arrays[name][...] = TEXTURES[texture](arrays[name])
    check(arrays, implementation)


@pytest.mark.parametrize("rows", [2, 300], ids=["cut in chunks", "whole"])
def test_errors_do_not_add_up_over_a_long_memory(rows, implementation):
    arrays = draw((rows,), 3000, 2, 2)
    check(arrays | {"a": -np.float32([[1e-3, 3e-2], [1e-2, 1e-1]])}, implementation)


@pytest.mark.parametrize("start", [0, 1e-30])
def test_states_may_grow_by_more_than_a_float_holds(start, implementation):
    """Each half of the row multiplies them by 1e43, and the second undoes the first."""
    delta = np.repeat(np.float32([100 / 64, -100 / 64, 0, 0]), 64)[:, None]
    ones, options = np.ones_like(delta), {"initial_carry": start, "implementation": implementation}
    y = jax_ext.selective_scan(0 * ones, delta, [[1.0]], ones, ones, **options)
    np.testing.assert_allclose(y[:, 0], start * np.exp(delta.astype(float).cumsum()), 1e-4)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [((0,), 5, 3), ((2,), 0, 3), ((2,), 5, 0)], ids=str)
def test_selective_empty_axes(shape, implementation):
    arrays = draw(*shape, 4)
    results = selective.run(arrays, implementation=implementation)
    np.testing.assert_array_equal(results["carry"], arrays["initial_carry"])
    assert results["output"].shape == arrays["x"].shape
    for name in arrays.keys() - {"initial_carry"}:
        np.testing.assert_array_equal(results[f"d_{name}"], 0 * arrays[name], strict=True)


@pytest.mark.parametrize("name", ["x", "delta", "a", "b", "c", *OPTIONAL])
@pytest.mark.parametrize("result", ["carry", "output"])
def test_one_gradient_of_one_result(name, result):
    arrays = draw((2,), 200, 40, 6)

    def gradient(implementation):
        def loss(moved):
            results = selective.ours(
                **arrays | {name: moved}, delta_softplus=True, implementation=implementation
            )
            return jnp.sin(results[result == "output"]).sum()

        return jax.jit(jax.grad(loss))(arrays[name])

    assert_close(gradient("kernel"), gradient("xla"), 1e-4)


def test_dtypes_promote_and_gradients_keep_their_own(implementation):
    arrays = draw((2,), 20, 4, 3, dtype="bfloat16")
    arrays["delta"] = arrays["delta"].astype("float32")
    arrays["a"] = arrays["a"].astype("float16")
    results = selective.run(arrays, implementation=implementation)
    assert results["output"].dtype == results["carry"].dtype == "float32"
    assert all(results[f"d_{name}"].dtype == x.dtype for name, x in arrays.items())
    assert_close(results["output"], selective.expected(arrays)["output"], 1e-5)


@pytest.mark.parametrize("shape", [((4,), 300, 200, 16), ((1,), 5000, 70, 20)], ids=str)
def test_every_run_gives_the_same_bits(shape):
    arrays = draw(*shape, EVERYTHING)
    first, *others = (selective.run(arrays) for _ in range(4))
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, first, other)


@pytest.mark.optimized
def test_no_pass_holds_every_state(implementation):
    arrays = draw((2,), 2048, 128, 64)

    def loss(arrays):
        return jax_ext.selective_scan(**arrays, implementation=implementation).sum()

    plan = jax.jit(jax.grad(loss)).lower(arrays).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 64 * arrays["x"].nbytes / 3
