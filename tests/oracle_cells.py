"""Each cell's step in NumPy, with its partial derivatives written out by hand.

A step takes the operands at one time and the previous state `h`. For the new state and then for the
output, it returns the value and the partial derivative by each operand and by `h`.
"""

import numpy as np


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _exposed(state, partials):
    return (state, partials), (state, partials)


def pre_activation(operands, h):
    return operands["x"] + operands["u"] * h + operands.get("bias", 0)


def indrnn(operands, h, activation="relu"):
    z, m = pre_activation(operands, h), operands.get("zoneout_mask")
    if activation == "tanh":
        state, slope = np.tanh(z), np.cosh(z) ** -2
    else:
        state, slope = np.maximum(z, 0), z > 0
    kept = 0
    if m is not None:
        state, slope, kept = m * state + (1 - m) * h, m * slope, 1 - m
    return _exposed(
        state, {"x": slope, "bias": slope, "u": slope * h, "h": slope * operands["u"] + kept}
    )


def linear_scan(operands, h):
    return _exposed(operands["a"] * h + operands["b"], {"a": h, "b": 1, "h": operands["a"]})


def forget_mult(operands, h):
    x, f = operands["x"], operands["f"]
    return _exposed(f * x + (1 - f) * h, {"x": f, "f": x - h, "h": 1 - f})


def qrnn_pool(operands, h, output_gate=True):
    z, f, m = operands["gates0"], operands["gates1"], operands.get("zoneout_mask", 1)
    forget = m * _sigmoid(f)
    c = forget * np.tanh(z) + (1 - forget) * h
    partials = {
        "gates0": forget * np.cosh(z) ** -2,
        "gates1": forget * _sigmoid(-f) * (np.tanh(z) - h),
        "h": 1 - forget,
    }
    if not output_gate:
        return _exposed(c, partials)
    o = _sigmoid(operands["gates2"])
    through_c = {name: o * partial for name, partial in partials.items()}
    return (c, partials | {"gates2": 0}), (
        o * c,
        through_c | {"gates2": o * _sigmoid(-operands["gates2"]) * c},
    )
