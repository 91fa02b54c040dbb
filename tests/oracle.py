"""A float64 NumPy loop over any cell, and its backward pass. It shares no code with jax_ext."""

import functools

import numpy as np

import oracle_cells


class Loop:
    """One run of the op called `op`. Its arrays have time first, in the order of consumption."""

    @np.errstate(all="ignore")
    def __init__(self, op, operands, options):
        self.operands, self.options = operands, options
        arrays = {name: np.asarray(value, np.float64) for name, value in operands.items()}
        start = arrays.pop("initial_carry", 0.0)
        if "gates" in arrays:
            blocks = np.split(arrays.pop("gates"), 2 + options.get("output_gate", True), -1)
            arrays |= {f"gates{index}": block for index, block in enumerate(blocks)}
        self.shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        self.names = list(arrays)
        if "zoneout_mask" in options:
            arrays["zoneout_mask"] = np.asarray(options["zoneout_mask"], np.float64)
        arrays = {name: self.by_time(np.broadcast_to(x, self.shape)) for name, x in arrays.items()}
        static = {name: options[name] for name in ("activation", "output_gate") if name in options}
        self.step = functools.partial(getattr(oracle_cells, op), **static)

        ids = self._segment_ids()
        self.reset = np.asarray(options.get("reset_carry", False))[..., None]
        h = np.where(self.reset, 0, np.broadcast_to(start, (*ids.shape[1:-1], self.shape[-1])))
        self.steps, self.output, started, last_id = [], np.zeros(self.shape), False, -1
        for t, output in enumerate(self.by_time(self.output)):
            valid = ids[t] >= 0
            fresh = valid & started & (ids[t] != last_id)
            values, previous = {name: x[t] for name, x in arrays.items()}, np.where(fresh, 0, h)
            (state, _), (value, _) = self.step(values, previous)
            h, output[...] = np.where(valid, state, h), np.where(valid, value, 0)
            self.steps.append((values, previous, valid, fresh))
            started, last_id = started | valid, ids[t]
        self.carry = h

    def by_time(self, array):
        array = array if self.options.get("time_major") else np.moveaxis(array, -2, 0)
        return array[::-1] if self.options.get("reverse") else array

    def _segment_ids(self):
        ids = np.broadcast_to(self.options.get("segment_ids", 0), self.shape[:-1]).astype(np.int64)
        if "seq_lengths" in self.options:
            for t, row in enumerate(
                np.moveaxis(ids[..., None], 0 if self.options.get("time_major") else -2, 0)
            ):
                row[t >= np.broadcast_to(self.options["seq_lengths"], row.shape[:-1])] = -1
        return self.by_time(ids[..., None])

    def pre_activations(self):
        z = np.zeros(self.shape)
        for row, (values, previous, *_) in zip(self.by_time(z), self.steps, strict=True):
            row[...] = oracle_cells.pre_activation(values, previous)
        return z

    @np.errstate(all="ignore")
    def results(self, cotangents):
        """The output, the carry, and the gradient `d_<name>` of each operand."""
        d_output = self.by_time(np.asarray(cotangents["output"], np.float64))
        d_h = np.asarray(cotangents["carry"], np.float64)
        gradients = {name: np.zeros(self.shape) for name in self.names}
        for t, (values, previous, valid, fresh) in reversed(list(enumerate(self.steps))):
            (_, of_state), (_, of_output) = self.step(values, previous)
            d = {name: of_state[name] * d_h + of_output[name] * d_output[t] for name in of_state}
            for name, gradient in gradients.items():
                self.by_time(gradient)[t] = np.where(valid, d[name], 0)
            d_h = np.where(valid, np.where(fresh, 0, d["h"]), d_h)
        if "gates" in self.operands:
            gradients = {"gates": np.concatenate(list(gradients.values()), -1)}
        gradients["initial_carry"] = np.where(self.reset, 0, d_h)
        summed = {
            f"d_{name}": _sum_to(gradients[name], x.shape) for name, x in self.operands.items()
        }
        return {"output": self.output, "carry": self.carry} | summed


def _sum_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
