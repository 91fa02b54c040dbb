"""Float64 NumPy loops for the sequence ops and their gradients. They share no code with jax_ext."""

import dataclasses
import functools

import numpy as np

import oracle_cells


@dataclasses.dataclass
class Walk:
    """The steps of a call with these `options`, whose output has this `shape`."""

    options: dict
    shape: tuple

    def by_time(self, array):
        """A view with time first, in the order of consumption."""
        array = array if self.options.get("time_major") else np.moveaxis(array, -2, 0)
        return array[::-1] if self.options.get("reverse") else array

    def segment_ids(self):
        """Laid out like the output, with one channel. Steps past a length get -1."""
        ids = np.broadcast_to(self.options.get("segment_ids", 0), self.shape[:-1]).astype(np.int64)
        if "seq_lengths" in self.options:
            for t, row in enumerate(
                np.moveaxis(ids[..., None], 0 if self.options.get("time_major") else -2, 0)
            ):
                row[t >= np.broadcast_to(self.options["seq_lengths"], row.shape[:-1])] = -1
        return ids[..., None]


class Loop(Walk):
    """One run of the recurrence called `op`."""

    @np.errstate(all="ignore")
    def __init__(self, op, operands, options):
        self.operands, self.options = operands, options
        self.dtype = complex if any(map(np.iscomplexobj, operands.values())) else float
        arrays = {name: np.asarray(value, self.dtype) for name, value in operands.items()}
        start = arrays.pop("initial_carry", 0.0)
        self.packed = _packed(op, options)
        for name, (count, axis) in self.packed.items():
            blocks = np.split(arrays.pop(name), count, axis)
            arrays |= {f"{name}{n}": x if axis else x[0] for n, x in enumerate(blocks)}
        self.shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        self.names = list(arrays)
        if "zoneout_mask" in options:
            mask = np.asarray(options["zoneout_mask"])
            arrays["zoneout_mask"] = np.float64(mask)
            if mask.dtype != bool:
                self.names.append("zoneout_mask")
                self.operands = operands | {"zoneout_mask": mask}
        arrays = {name: self.by_time(np.broadcast_to(x, self.shape)) for name, x in arrays.items()}
        static = {n: options[n] for n in ("activation", "output_gate", "positive") if n in options}
        self.step = functools.partial(getattr(oracle_cells, op), **static)

        ids = self.by_time(self.segment_ids())
        self.reset = np.asarray(options.get("reset_carry", False))[..., None]
        h = np.where(self.reset, 0, np.broadcast_to(start, (*ids.shape[1:-1], self.shape[-1])))
        is_unfed = self.reset | ("initial_carry" not in operands)
        self.steps, self.output, started, last_id = [], np.zeros(self.shape, self.dtype), False, -1
        for t, output in enumerate(self.by_time(self.output)):
            valid = ids[t] >= 0
            fresh = valid & started & (ids[t] != last_id)
            values, previous = {name: x[t] for name, x in arrays.items()}, np.where(fresh, 0, h)
            values["from_nothing"] = fresh | ~np.bool_(started) & is_unfed
            (state, _), (value, _) = self.step(values, previous)
            h, output[...] = np.where(valid, state, h), np.where(valid, value, 0)
            self.steps.append((values, previous, valid, fresh))
            started, last_id = started | valid, ids[t]
        self.carry = h

    def pre_activations(self):
        z = np.zeros(self.shape)
        for row, (values, previous, *_) in zip(self.by_time(z), self.steps, strict=True):
            row[...] = oracle_cells.pre_activation(values, previous)
        return z

    @np.errstate(all="ignore")
    def results(self, cotangents):
        """The output, the carry, and the gradient `d_<name>` of each operand."""
        d_output = self.by_time(np.asarray(cotangents["output"], self.dtype))
        d_h = np.asarray(cotangents["carry"], self.dtype)
        gradients = {name: np.zeros(self.shape, self.dtype) for name in self.names}
        for t, (values, previous, valid, fresh) in reversed(list(enumerate(self.steps))):
            (_, of_state), (_, of_output) = self.step(values, previous)
            d = {name: of_state[name] * d_h + of_output[name] * d_output[t] for name in of_state}
            for name, gradient in gradients.items():
                self.by_time(gradient)[t] = np.where(valid, d[name], 0)
            d_h = np.where(valid, np.where(fresh, 0, d["h"]), d_h)
        for name, (count, axis) in self.packed.items():
            blocks = [gradients.pop(f"{name}{n}") for n in range(count)]
            gradients[name] = np.concatenate(blocks, -1) if axis else np.stack(blocks, -2)
        gradients["initial_carry"] = np.where(self.reset, 0, d_h)
        return {"output": self.output, "carry": self.carry} | _summed(gradients, self.operands)


class ShiftRegister(Walk):
    """One run of `causal_conv`."""

    @np.errstate(all="ignore")
    def __init__(self, operands, options):
        self.operands, self.options = operands, options
        arrays = {name: np.asarray(value, np.float64) for name, value in operands.items()}
        x, self.w, self.shape = arrays["x"], arrays["w"], arrays["x"].shape
        ids = self.by_time(self.segment_ids())[..., None]
        self.reset = np.asarray(options.get("reset_carry", False))[..., None, None]
        start = np.where(self.reset, 0, arrays.get("initial_carry", 0.0))
        register = np.broadcast_to(start, (*ids.shape[1:-2], *self.w[1:].shape))
        self.steps, self.output, started, last_id = [], np.zeros(self.shape), False, -1
        for t, newest in enumerate(self.by_time(x)):
            valid = ids[t] >= 0
            fresh = valid & started & (ids[t] != last_id)
            window = np.concatenate([np.where(fresh, 0, register), newest[..., None, :]], -2)
            z, slope = (window * self.w).sum(-2) + arrays.get("bias", 0), 1
            if options.get("activation") == "silu":
                gate = 1 / (1 + np.exp(-z))
                z, slope = z * gate, gate + z * gate * (1 - gate)
            self.by_time(self.output)[t] = np.where(valid[..., 0], z, 0)
            register = np.where(valid, window[..., 1:, :], register)
            self.steps.append((window, slope, valid, fresh))
            started, last_id = started | valid, ids[t]
        self.carry = register

    @np.errstate(all="ignore")
    def results(self, cotangents):
        d_output = self.by_time(np.asarray(cotangents["output"], np.float64))
        d_register = np.asarray(cotangents["carry"], np.float64)
        d_x, d_w, d_bias = np.zeros(self.shape), np.zeros(self.w.shape), np.zeros(self.shape[-1])
        for t, (window, slope, valid, fresh) in reversed(list(enumerate(self.steps))):
            d_z = np.where(valid, (d_output[t] * slope)[..., None, :], 0)
            d_window = d_z * self.w
            d_window[..., 1:, :] += d_register
            self.by_time(d_x)[t] = np.where(valid, d_window, 0)[..., -1, :]
            d_w += _sum_to(np.where(valid, d_z * window, 0), d_w.shape)
            d_bias += _sum_to(d_z, d_bias.shape)
            d_register = np.where(valid, np.where(fresh, 0, d_window[..., :-1, :]), d_register)
        d_start = np.where(self.reset, 0, d_register)
        gradients = {"x": d_x, "w": d_w, "bias": d_bias, "initial_carry": d_start}
        return {"output": self.output, "carry": self.carry} | _summed(gradients, self.operands)


def _packed(op, options):
    """The operands that hold several blocks, with their count and axis."""
    return {
        "qrnn_pool": {"gates": (2 + options.get("output_gate", True), -1)},
        "sru": {"gates": (3, -1), "v": (2, 0), "bias": (2, 0)},
        "min_gru": {"gates": (2, -1)},
        "rg_lru": {"gates": (2, -1)},
    }.get(op, {})


def _summed(gradients, operands):
    return {
        f"d_{name}": _sum_to(
            gradients[name] if np.iscomplexobj(x) else gradients[name].real, x.shape
        )
        for name, x in operands.items()
    }


def _sum_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
