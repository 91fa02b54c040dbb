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
    kept, by_mask = 0, state - h
    if m is not None:
        state, slope, kept = m * state + (1 - m) * h, m * slope, 1 - m
    partials = {"x": slope, "bias": slope, "u": slope * h, "zoneout_mask": by_mask}
    return _exposed(state, partials | {"h": slope * operands["u"] + kept})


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
        "zoneout_mask": _sigmoid(f) * (np.tanh(z) - h),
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


def sru(operands, h, activation=None):
    z, skip, v0, v1 = (operands[name] for name in ("gates0", "skip", "v0", "v1"))
    f, r = (
        operands[f"gates{n + 1}"] + operands[f"v{n}"] * h + operands[f"bias{n}"] for n in (0, 1)
    )
    c = _sigmoid(f) * h + _sigmoid(-f) * z
    value, slope = (np.tanh(c), np.cosh(c) ** -2) if activation else (c, 1)
    by_f, by_r = _sigmoid(f) * _sigmoid(-f) * (h - z), _sigmoid(r) * _sigmoid(-r) * (value - skip)
    of_c = {"gates0": _sigmoid(-f), "gates1": by_f, "bias0": by_f, "v0": by_f * h}
    of_c["h"] = _sigmoid(f) + by_f * v0
    direct = {"gates2": by_r, "bias1": by_r, "v1": by_r * h, "skip": _sigmoid(-r), "h": by_r * v1}
    of_c = dict.fromkeys(direct, 0) | of_c
    of_output = {name: _sigmoid(r) * slope * x + direct.get(name, 0) for name, x in of_c.items()}
    return (c, of_c), (_sigmoid(r) * value + _sigmoid(-r) * skip, of_output)


def min_gru(operands, h, positive=False):
    z, g, slope = operands["gates0"], operands["gates1"], 1
    if positive:
        slope = np.where(z >= 0, 1, _sigmoid(z) * _sigmoid(-z))
        z = np.where(z >= 0, z + 0.5, _sigmoid(z))
    take, keep = _sigmoid(g), _sigmoid(-g)
    partials = {"gates0": take * slope, "gates1": take * keep * (z - h), "h": keep}
    return _exposed(take * z + keep * h, partials)


def rg_lru(operands, h):
    x, r, i, p = (operands[name] for name in ("x", "gates0", "gates1", "a_param"))
    log_a = -8 * _sigmoid(r) * np.logaddexp(0, p)
    a, root = np.exp(log_a), np.sqrt(-np.expm1(2 * log_a))
    scale = np.where(operands["from_nothing"], 1, root)
    scale_by_log_a = np.where(
        operands["from_nothing"], 0, -2 * a * a * np.minimum(0.5 / root, 1000)
    )
    by_log_a = a * h + scale_by_log_a * _sigmoid(i) * x
    partials = {
        "x": scale * _sigmoid(i),
        "gates0": by_log_a * log_a * _sigmoid(-r),
        "gates1": scale * _sigmoid(i) * _sigmoid(-i) * x,
        "a_param": by_log_a * -8 * _sigmoid(r) * _sigmoid(p),
        "h": a,
    }
    return _exposed(a * h + scale * _sigmoid(i) * x, partials)
