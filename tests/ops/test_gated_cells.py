"""What is particular to `sru`, `min_gru` and `rg_lru`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ext
from problems import assert_close, problem
from subjects import OUR_TARGETS

pytestmark = pytest.mark.optimized

FRESH, FED = 1, 0.75**0.5


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({}, [FRESH, FED, FED]),
        ({"reverse": True}, [FED, FED, FRESH]),
        ({"initial_carry": 0.0}, [FED, FED, FED]),
        ({"initial_carry": 9.0, "reset_carry": True}, [FRESH, FED, FED]),
        ({"reset_carry": False}, [FRESH, FED, FED]),
        ({"initial_carry": 0.0, "segment_ids": [-1, 0, 1]}, [0, FED, FRESH]),
        ({"initial_carry": 0.0, "reset_carry": True, "segment_ids": [-1, 0, 0]}, [0, FRESH, FED]),
        ({"seq_lengths": 2, "reverse": True}, [FED, FRESH, 0]),
    ],
)
def test_only_a_step_from_nothing_takes_its_input_unscaled(implementation, options, scales):
    def states(x):
        """Both gates are open, and `a` is 1/2."""
        gates, a_param = jnp.full((3, 2), 100.0), [np.log(2 ** (1 / 8) - 1)]
        return jax_ext.rg_lru(x[:, None], gates, a_param, **options, implementation=implementation)

    assert_close(np.diag(jax.jacrev(states)(jnp.ones(3))[:, 0]), scales, 1e-6)


@pytest.mark.parametrize("a_param", [-200, -40, -18, -15, -10, 3, 200])
def test_rg_lru_keeps_its_digits_and_caps_the_roots_slope(implementation, a_param):
    case = problem("rg_lru", (2,), 40, 3)
    case.operands["a_param"][:] = a_param
    case.operands["initial_carry"] = np.zeros((2, 3), np.float32)
    results, expected = case.run(implementation), case.expected()
    assert all(np.isfinite(x).all() for x in results.values())
    for name, value in expected.items():
        if np.abs(value).max() > 1e-30:
            assert_close(results[name], value, 1e-5, name)


def test_rg_lrus_second_derivative_is_finite_where_a_is_1(implementation):
    def loss(a_param):
        x, gates = jnp.ones((4, 1)), jnp.ones((4, 2))
        return jax_ext.rg_lru(x, gates, a_param, implementation=implementation).sum()

    assert jnp.isfinite(jax.hessian(loss)(jnp.array([-200.0]))).all()


def test_a_16_bit_a_param_is_widened_before_its_softplus(implementation):
    case = problem("rg_lru", (2,), 200, 8)
    case.operands["a_param"] = case.operands["a_param"].astype(jnp.bfloat16)
    assert_close(case.run(implementation)["output"], case.expected()["output"], 1e-5)


@pytest.mark.parametrize(("cell", "shift"), [("sru", 9), ("min_gru", -9)])
def test_long_memory_in_float32(implementation, cell, shift):
    case = problem(cell, (2,), 2000, 4)
    case.operands["gates"][..., 4:8] += shift
    case.check(implementation)


def test_the_positive_map_has_slope_1_at_0(implementation):
    def state(z):
        gates = jnp.stack([z, 100.0])[None]
        return jax_ext.min_gru(gates, positive=True, implementation=implementation)[0, 0]

    assert jax.value_and_grad(state)(0.0) == (0.5, 1)


@pytest.mark.parametrize("name", ["v", "bias", "skip"])
def test_one_of_the_srus_gradients_alone(name):
    case = problem("sru", (3,), 40, 4)
    case.cotangents["carry"][...] = 0

    def loss(operand):
        return (jax_ext.sru(**case.operands | {name: operand}) * case.cotangents["output"]).sum()

    assert_close(jax.grad(loss)(case.operands[name]), case.expected()[f"d_{name}"], 1e-4)


@pytest.mark.parametrize(("cell", "name"), [("sru", "skip"), ("rg_lru", "gates")])
def test_both_inputs_promote_the_output(implementation, cell, name):
    case = problem(cell, (2,), 30, 4, dtype="bfloat16")
    case.operands[name] = case.operands[name].astype(np.float32)
    case.cotangents["output"] = case.cotangents["output"].astype(np.float32)
    results = case.run(implementation)
    assert (results["output"].dtype, results[f"d_{case.data_name}"].dtype) == ("f4", jnp.bfloat16)
    assert_close(results["output"], case.expected()["output"], 1e-5)


A_PARAM = [np.log(0.96 ** (-1 / 4) - 1)]  # a = 0.96 where the gates are 0
UNSTARTED = jax_ext.RGLRUCarry(jnp.zeros(1), jnp.array(False))


def rg_lru(steps, **options):
    x, gates = jnp.full((steps, 1), 2.0), jnp.zeros((steps, 2))
    return jax_ext.rg_lru(x, gates, A_PARAM, return_carry=True, **options)


@pytest.mark.parametrize(
    ("steps", "options", "started"),
    [
        (2, {"seq_lengths": 0}, False),
        (2, {"segment_ids": [-1, -1], "initial_carry": UNSTARTED}, False),
        (2, {"seq_lengths": 0, "initial_carry": 5.0, "reset_carry": True}, False),
        (0, {"initial_carry": UNSTARTED._replace(state=jnp.full(1, np.nan))}, False),
        (0, {}, False),
        (0, {"initial_carry": 0.0}, True),
        (2, {"seq_lengths": 0, "initial_carry": 0.0, "reset_carry": False}, True),
    ],
)
def test_a_carry_that_has_met_no_step_has_not_started(implementation, steps, options, started):
    carry, _ = rg_lru(steps, **options, implementation=implementation)
    assert (carry.state.tolist(), carry.started.tolist()) == ([0], started)
    carry, h = rg_lru(2, initial_carry=carry, implementation=implementation)
    assert_close(h[:, 0], [0.28, 0.5488] if started else [1, 1.24], 1e-5)
    assert carry.started


@pytest.mark.parametrize(
    ("carry", "error", "message"),
    [
        (tuple(UNSTARTED), TypeError, "got bools outside an RGLRUCarry"),
        (UNSTARTED[-1], TypeError, "got bools outside an RGLRUCarry"),
        (UNSTARTED._asdict(), TypeError, "got bools outside an RGLRUCarry"),
        (UNSTARTED._replace(started=0.0), TypeError, "initial_carry.started must have dtype bool"),
        (UNSTARTED._replace(started=[True]), ValueError, r"started must have shape \(\)"),
    ],
)
def test_a_bad_carry(carry, error, message):
    with pytest.raises(error, match=message):
        rg_lru(2, initial_carry=carry)


def test_an_exported_program_can_take_and_return_the_carry():
    step = jax.jit(lambda carry: rg_lru(2, initial_carry=carry))
    stored = jax.export.export(step, disabled_checks=OUR_TARGETS)(UNSTARTED).serialize()
    carry, _ = jax.export.deserialize(stored).call(UNSTARTED)
    assert (carry.state.item(), carry.started) == (pytest.approx(1.24), True)
