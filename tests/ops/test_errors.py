"""Bad arguments get an error that names them, what was expected and what came."""

import jax
import numpy as np
import pytest

import jax_ext

GOOD = {"x": np.ones((2, 5, 3), np.float32), "u": np.ones(3, np.float32)}


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("x", np.ones(3), ValueError, r"shape \[..., T, D\], got \(3,\)"),
        ("x", np.ones((5, 3), np.complex64), TypeError, "float32.*got complex64"),
        ("x", np.ones((5, 3), jax.numpy.float8_e4m3fn), TypeError, "got float8_e4m3fn"),
        ("x", "text", TypeError, "numeric array, got 'text'"),
        ("x", (np.ones(99), np.ones(2)), TypeError, r"got \(array.*, array\(\[1., 1.\]\)\)"),
        ("x", np.ones((5, 3), ">f4"), TypeError, r"byte order.*x.astype\('float32'\)"),
        ("x", np.ma.ones((5, 3)), TypeError, r"masked array.*x.filled\(0\)"),
        ("seq_lengths", np.ma.ones(2, int), TypeError, "masked array"),
        ("u", None, TypeError, "numeric array, got None"),
        ("u", np.ones(4), ValueError, r"shape \(3,\).*got \(4,\)"),
        ("u", 0.5, ValueError, r"shape \(3,\).*got \(\)"),
        ("bias", np.ones((1, 3)), ValueError, r"shape \(3,\).*got \(1, 3\)"),
        ("activation", "gelu", ValueError, "'relu', 'tanh', got 'gelu'"),
        ("activation", jax.nn.relu, ValueError, "'relu', 'tanh', got"),
        ("zoneout_mask", np.ones((2, 5)), ValueError, r"broadcast to \(2, 5, 3\).*\(2, 5\)"),
        ("zoneout_mask", np.ones((1, 2, 5, 3)), ValueError, r"broadcast to \(2, 5, 3\)"),
        ("zoneout_mask", np.ones(3, np.int32), TypeError, "bool.*got int32"),
        ("grad_clip", 0, ValueError, "above 0.*got 0"),
        ("grad_clip", -1.0, ValueError, "above 0.*got -1.0"),
        ("grad_clip", float("nan"), ValueError, "above 0.*got nan"),
        ("grad_clip", True, TypeError, "static number, got True"),
        ("initial_carry", np.ones((5, 3)), ValueError, r"broadcast to \(2, 3\).*\(5, 3\)"),
        ("initial_carry", np.ones(3, np.complex64), TypeError, "got complex64"),
        ("reset_carry", np.ones(2, np.int32), TypeError, "bool, got int32"),
        ("reset_carry", np.ones(3, bool), ValueError, r"shape \(2,\).*got \(3,\)"),
        ("seq_lengths", np.ones(2, np.float32), TypeError, "integer dtype, got float32"),
        ("seq_lengths", np.ones((2, 1), int), ValueError, r"shape \(2,\).*got \(2, 1\)"),
        ("segment_ids", np.ones((2, 5), bool), TypeError, "integer dtype, got bool"),
        ("segment_ids", np.ones((5, 2), int), ValueError, r"shape \(2, 5\).*got \(5, 2\)"),
        ("segment_ids", np.full((2, 5), 2**31), ValueError, "fit in int32.*2147483648"),
        ("reverse", 1, TypeError, "static bool, got 1"),
        ("time_major", "yes", TypeError, "static bool, got 'yes'"),
        ("return_carry", None, TypeError, "static bool, got None"),
        ("implementation", "cuda", ValueError, "None, 'kernel', 'xla', got 'cuda'"),
    ],
)
def test_bad_arguments(implementation, name, value, error, message):
    arguments = GOOD | {"implementation": implementation, name: value}
    with pytest.raises(error, match=f"^{name} must .*{message}"):
        jax.eval_shape(lambda: jax_ext.indrnn(**arguments))


@pytest.mark.parametrize(("name", "value"), [("reverse", True), ("grad_clip", 1.0)])
def test_static_options_cannot_be_traced(name, value):
    with pytest.raises(TypeError, match=f"{name} must be a static"):
        jax.jit(lambda value: jax_ext.indrnn(**GOOD, **{name: value}))(value)


X, FLOAT8 = GOOD["x"], np.ones((), jax.numpy.float8_e4m3fn)
ONE, PAIR, V = X[..., :1], X[..., :2], np.ones((2, 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: jax_ext.linear_scan(np.ones(5), X),
            ValueError,
            r"a must broadcast to \(2, 5, 3\)",
        ),
        (lambda: jax_ext.linear_scan(X, X[0]), ValueError, r"a must broadcast to \(5, 3\)"),
        (lambda: jax_ext.linear_scan(FLOAT8, X), TypeError, "a must be complex, or .* got float8"),
        (lambda: jax_ext.forget_mult(X, 1j * X), TypeError, "f must have dtype .* got complex64"),
        (lambda: jax_ext.linear_scan(0.5, X[0, 0]), ValueError, r"b must have shape .* \(3,\)"),
        (lambda: jax_ext.forget_mult(X, X[:, :4]), ValueError, r"f must have shape \(2, 5, 3\)"),
        (lambda: jax_ext.qrnn_pool(X[..., :2]), ValueError, r"gates must have 3·D .* \(2, 5, 2\)"),
        (lambda: jax_ext.qrnn_pool(X, output_gate=False), ValueError, "gates must have 2·D"),
        (lambda: jax_ext.qrnn_pool(X, output_gate=1), TypeError, "output_gate must be a static"),
        (lambda: jax_ext.qrnn_pool(X, zoneout_mask=X), ValueError, r"broadcast to \(2, 5, 1\)"),
        (lambda: jax_ext.qrnn_pool(X, initial_carry=X[:, 0]), ValueError, r"to \(2, 1\)"),
        (lambda: jax_ext.sru(PAIR, ONE, V, V), ValueError, "gates must have 3·D"),
        (lambda: jax_ext.sru(X, X, V, V), ValueError, r"skip must have shape \(2, 5, 1\)"),
        (lambda: jax_ext.sru(X, ONE, V.T, V), ValueError, r"v must have shape \(2, 1\).*\(1, 2\)"),
        (lambda: jax_ext.sru(X, ONE, V, None), TypeError, "bias must be a numeric array"),
        (lambda: jax_ext.sru(X, ONE, V, V, activation="relu"), ValueError, "None, 'tanh', got"),
        (lambda: jax_ext.min_gru(X), ValueError, "gates must have 2·D"),
        (lambda: jax_ext.min_gru(PAIR, positive=1), TypeError, "positive must be a static"),
        (lambda: jax_ext.rg_lru(ONE, X, [0]), ValueError, r"gates must have shape \(2, 5, 2\)"),
        (lambda: jax_ext.rg_lru(ONE, PAIR, 0), ValueError, r"a_param must have shape \(1,\)"),
        (lambda: jax_ext.rg_lru(ONE, PAIR, [1j]), TypeError, "a_param must have dtype"),
    ],
)
def test_bad_arguments_of_the_gated_ops(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)
