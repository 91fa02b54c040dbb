"""The rows of users' own cells, which run through `jax_ext.scan`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jax_ext
from cases.scan_cases import ScanCase
from cases.user_steps import CELLS, Params, UserCell
from harness.case import Case, Inputs, Keys, Row, ahead_of, near_baseline, normal, within

Scan = Callable[..., tuple[Any, Any]]


def _indrnn(p: Params, h: Array, x: Array) -> tuple[Array, Array]:
    h = jax.nn.relu(p["u"] * h + x + p["bias"])
    return h, h


def _min_gru(_: Params, h: Array, gates: Array) -> tuple[Array, Array]:
    candidate, gate = jnp.split(gates, 2, -1)
    h += jax.nn.sigmoid(gate) * (candidate - h)
    return h, h


COPIES = {
    "indrnn_relu": UserCell(_indrnn, {"u": (0, 1), "bias": (-0.5, 0.5)}, lambda zeros: zeros),
    "min_gru": UserCell(
        _min_gru, {}, lambda zeros: zeros, lambda draw: jnp.concatenate([draw(), draw()], -1)
    ),
}
"""Built-in recurrences, as a user would write them."""
TARGETS = {"lif": (45, 1.25), "adaptive_lif": (55, 1.35), "biquad": (45, 1.3), "wkv": (90, 1.5)}
"""At pixels in µs, and at wide as a multiple of the floor."""


class UserCase(Case):
    @property
    def cell_name(self) -> str:
        return self.op.removeprefix("scan_")

    @property
    def cell(self) -> UserCell:
        return (CELLS | COPIES)[self.cell_name]

    @property
    def passes(self) -> float:
        inputs = jax.eval_shape(lambda: self.cell.inputs(lambda: jnp.zeros(1, self.dtype)))
        input_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(inputs))
        arrays = input_bytes / jnp.dtype(self.dtype).itemsize
        return arrays + 1 if self.cell_name == "advantage" else 3 * arrays + 2

    @property
    def tolerance(self) -> float:
        # Among millions of steps, a few spikes flip. An undamped oscillator drifts in phase.
        return 3e-2 if "lif" in self.op else max(super().tolerance, 5e-3)

    @property
    def baseline(self) -> Case | None:
        if self.cell_name not in COPIES:
            return None
        return ScanCase(self.cell_name, *dataclasses.astuple(self)[1:])

    def function(self, implementation: str | None = "kernel") -> Callable[..., Array]:
        options: Row = {"time_major": not self.time_axis, "implementation": implementation}
        return self.with_scan(functools.partial(jax_ext.scan, **options))

    def with_scan(self, scan: Scan) -> Callable[..., Array]:
        """Its operands are the parameters, then the float inputs. A bool one is an option."""
        cell, (rows, _, channels) = self.cell, self.sizes

        def op(*operands: Array, **flags: Array) -> Array:
            params = dict(zip(cell.ranges, operands, strict=False))
            inputs = (*operands[len(params) :], *flags.values())
            init = cell.init(jnp.zeros((rows, channels), self.dtype))
            step = functools.partial(cell.step, params)
            return scan(step, init, inputs if inputs[1:] else inputs[0], reverse=cell.reverse)[1]

        return op

    def draw(self, keys: Keys) -> Inputs:
        def data() -> Array:
            return normal(next(keys), self.shape, self.dtype)

        inputs = jax.tree.leaves(self.cell.inputs(data))
        floats = (x for x in inputs if x.dtype != bool)
        params = (x[None] for x in self.cell.params(self.shape[-1], self.dtype).values())
        flags = {f"flag{at}": x for at, x in enumerate(inputs) if x.dtype == bool}
        return Inputs((*params, *floats), data(), flags)

    def verdict(self, row: Row) -> Row:
        if jax.default_backend() == "cpu":
            return ahead_of(2, "lax.scan", row)
        if self.baseline is not None:
            return near_baseline(1.1, "the built-in", row)
        if self.cell_name == "advantage":
            multiple = row["forward_us"] / row["floor_us"]
            return {"target": f"forward {multiple:.2f} of 1.5× floor", "met": multiple <= 1.5}
        if self.shape_name == "pixels":
            limit = TARGETS[self.cell_name][0]
            return {"target": f"{limit} µs", "met": row["both_us"] <= limit}
        if self.shape_name == "wide":
            return within(TARGETS[self.cell_name][1], row)
        if self.shape_name == "long":
            return within(2, row)
        return within(1.2, row) if self.cell_name == "lif" else ahead_of(2, "associative_scan", row)


def all_cases(platform: str) -> list[Case]:
    def cases(cells: Any, shapes: Any, layouts: Any = ("", "time_major")) -> list[Case]:
        return [
            UserCase(f"scan_{cell}", shape, option=layout)
            for cell in cells
            for shape in shapes
            for layout in layouts
        ]

    if platform == "cpu":
        return cases(TARGETS, ["pixels"])
    return [
        *cases(TARGETS, ["pixels", "wide"]),
        *cases(["lif"], ["4096x8x1024"], ["time_major"]),
        *cases(["lif"], ["long"], [""]),
        *cases(["biquad"], ["64x160000x1"]),
        *cases(["linoss"], ["4x17984x64"]),
        *cases(["advantage"], ["1x1024x4096"], ["time_major"]),
        *cases(COPIES, ["pixels", "wide"], [""]),
    ]
