"""The operands and results of a convolution's passes. Taps and carried steps lie along time."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays, Names, SequencePass

# These two mirror rust/core/src/conv.rs.
MAX_TAPS = 1024
MAX_RECOMPUTED_TAPS = 32


def saves_slopes(taps: int, silu: bool) -> bool:
    """Whether the forward pass keeps SiLU's slopes, which take the data's dtype."""
    return silu and taps > MAX_RECOMPUTED_TAPS


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvSpec(SequencePass):
    family = "conv"

    data_dtype: np.dtype
    taps: int
    silu: bool
    newest_first: bool
    """Whether the filter's first tap, and not its last, reads the current step."""

    @property
    def large_operands(self) -> Names:
        return ("x", "d_output", "slopes")

    @property
    def params(self) -> Names:
        return ("w", "bias")

    @property
    def attributes(self) -> dict[str, Any]:
        activation = "silu" if self.silu else "identity"
        return super().attributes | {"activation": activation, "newest_first": self.newest_first}

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        rows = (self._with_steps(operand.shape, 1) for operand in operands.values())
        steps = operands["d_output" if self.backward else "x"].shape[self.time_axis]
        return self._with_steps(lax.broadcast_shapes(*rows), steps)

    def axes_of(self, name: str, rank: int) -> set[int]:
        if self.is_param_gradient(name):
            return {*self.group_axes, rank - 1}
        has_slots = name in ("w", "initial_carry", "d_initial_carry")
        return set(range(rank)) - ({self.time_axis} if has_slots else set())

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        shape = super().result_shape(result, output_shape)
        slots = {"d_w": self.taps, "d_initial_carry": self.taps - 1}
        return self._with_steps(shape, slots[result]) if result in slots else shape

    def result_dtype(self, result: str) -> np.dtype:
        return self.state_dtype if self.is_param_gradient(result) else self.data_dtype

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for what a GPU makes of the flags, and for shares of the parameter gradients."""
        steps = output_shape[self.time_axis]
        padded = self._with_steps(output_shape, steps + self.taps + 30)
        reaches = math.prod(padded[:-1]) if "flags" in operands else 0
        if not any(map(self.is_param_gradient, self.results)):
            return reaches
        # Under 5% of the output or else 1 MB, and never more than a share for each step.
        size, value_bytes = math.prod(output_shape), self.state_dtype.itemsize
        allowance = max_dim(size * self.data_dtype.itemsize // 21, 10**6) // value_bytes
        return max_dim(reaches, min_dim(allowance, reaches + size * (self.taps + 1)))

    @property
    def saved_results(self) -> Names:
        return ("slopes",) if saves_slopes(self.taps, self.silu) else ()

    def residuals(self, operands: Arrays, results: Arrays) -> Arrays:
        return operands | {name: results[name] for name in self.saved_results}

    def backward_operands(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        needs_x = "d_w" in self.results or (self.silu and "slopes" not in residuals)
        return {name: x for name, x in residuals.items() if name != "x" or needs_x} | cotangents

    def _with_steps(self, shape: Shape, steps: int) -> Shape:
        return (*shape[: self.time_axis], steps, *shape[self.time_axis + 1 :])
