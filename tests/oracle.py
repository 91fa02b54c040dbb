"""A float64 NumPy loop with a hand-derived backward pass. It shares no code with jax_ext."""

import dataclasses

import numpy as np


@dataclasses.dataclass
class Trace:
    """What a run computed, with time first and in the order that steps were consumed."""

    valid: list
    fresh: list
    previous: list
    z: list
    output: list


def _time_first(array, options, axis=-2):
    array = array if options.get("time_major") else np.moveaxis(array, axis, 0)
    return array[::-1] if options.get("reverse") else array


def _restore(steps, shape, options):
    array = np.zeros(shape)
    if steps:
        _time_first(array, options)[...] = steps
    return array


def _activate(z, options):
    if options.get("activation", "relu") == "tanh":
        return np.tanh(z), 1 / np.cosh(np.clip(z, -300, 300)) ** 2
    return np.maximum(z, 0), z > 0


def _masks(shape, options):
    mask = options.get("zoneout_mask")
    if mask is not None:
        return _time_first(np.broadcast_to(np.asarray(mask, np.float64), shape), options)


def _segment_ids(shape, options):
    ids = np.broadcast_to(options.get("segment_ids", 0), shape[:-1]).astype(np.int64)
    if "seq_lengths" in options:
        by_time = ids if options.get("time_major") else np.moveaxis(ids, -1, 0)
        for t in range(len(by_time)):
            by_time[t] = np.where(t < np.asarray(options["seq_lengths"]), by_time[t], -1)
    return _time_first(ids, options, axis=-1)[..., None]


def _trace(operands, options):
    x = _time_first(operands["x"], options)
    masks, ids = _masks(operands["x"].shape, options), _segment_ids(operands["x"].shape, options)
    h = np.broadcast_to(operands.get("initial_carry", 0.0), x.shape[1:])
    h = np.where(np.asarray(options.get("reset_carry", False))[..., None], 0, h)
    trace, started, last_id = Trace([], [], [], [], []), False, -1
    for t in range(len(x)):
        valid = ids[t] >= 0
        fresh = valid & started & (ids[t] != last_id)
        previous = np.where(fresh, 0, h)
        z = x[t] + operands["u"] * previous + operands.get("bias", 0)
        new, _ = _activate(z, options)
        if masks is not None:
            new = masks[t] * new + (1 - masks[t]) * previous
        h = np.where(valid, new, h)
        started, last_id = started | valid, ids[t]
        for name, value in zip(vars(trace), (valid, fresh, previous, z, h), strict=True):
            getattr(trace, name).append(np.where(valid, value, 0) if name == "output" else value)
    return h, trace


def _float64(arrays):
    return {name: np.asarray(value, np.float64) for name, value in arrays.items()}


@np.errstate(all="ignore")
def pre_activations(operands, options):
    return _restore(_trace(_float64(operands), options)[1].z, operands["x"].shape, options)


@np.errstate(all="ignore")
def indrnn(operands, options, cotangents):
    """Returns the output, the carry, and the gradient `d_<name>` of each operand."""
    operands, cotangents = _float64(operands), _float64(cotangents)
    shape = operands["x"].shape
    carry, trace = _trace(operands, options)
    masks, d_output = _masks(shape, options), _time_first(cotangents["output"], options)
    d_h, d_x, d_u = cotangents["carry"], [], np.zeros(carry.shape)
    for t in reversed(range(len(trace.z))):
        valid, mask = trace.valid[t], 1 if masks is None else masks[t]
        d_new = d_h + d_output[t]
        _, slope = _activate(trace.z[t], options)
        d_z = np.where(valid & (slope != 0), mask * d_new * slope, 0)
        d_x.insert(0, d_z)
        d_u += np.where(valid, d_z * trace.previous[t], 0)
        d_previous = operands["u"] * d_z + (0 if masks is None else (1 - mask) * d_new)
        d_h = np.where(valid, np.where(trace.fresh[t], 0, d_previous), d_h)
    d_x = _restore(d_x, shape, options)
    d_h = np.where(np.asarray(options.get("reset_carry", False))[..., None], 0, d_h)
    gradients = {"x": d_x, "u": d_u, "bias": d_x, "initial_carry": d_h}
    results = {"output": _restore(trace.output, shape, options), "carry": carry}
    return results | {
        f"d_{name}": _sum_to(gradients[name], x.shape) for name, x in operands.items()
    }


def _sum_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
