"""The operands and results of a convolution's passes. Taps and carried steps lie along time."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jax.core import max_dim, min_dim

from jax_ext import _native
from jax_ext._core.checks import Shape
from jax_ext._core.roles import Kind, Role
from jax_ext._core.spec import Arrays, Names, Run, SequencePass

MAX_UNROLLED_TAPS = 32
"""XLA fuses this many shifted adds well. Wider filters loop, which keeps compile times short."""
_NARROW_STEP = {False: 32, True: 8}
"""From steps of so many elements, the kernels win on a CPU. The key is `backward`."""


def saves_slopes(taps: int, silu: bool) -> bool:
    """Whether the forward pass keeps SiLU's slopes, which take the data's dtype."""
    return silu and taps > _native.MAX_RECOMPUTED_TAPS


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvSpec(SequencePass):
    family = "conv"

    data_dtype: np.dtype
    taps: int
    silu: bool
    newest_first: bool
    """Whether the filter's first tap, and not its last, reads the current step."""

    @functools.cached_property
    def roles(self) -> Mapping[str, Role]:
        data, state = self.data_dtype, self.state_dtype
        return dict.fromkeys(("x", "output", "slopes"), Role(Kind.STEPS, data)) | {
            "w": Role(Kind.PARAM, state, slots=lambda _: self.taps),
            "bias": Role(Kind.PARAM, state),
            "initial_carry": Role(Kind.ROWS, data, slots=lambda _: self.taps - 1),
            "flags": Role(Kind.STEPS, np.dtype(np.uint8)),
            "entries": Role(Kind.STEPS, np.dtype(np.int32)),
            "starts": Role(Kind.ROWS, state, slots=lambda _: self.entry_count or 0),
            "first_step": Role(Kind.ROWS, np.dtype(np.int32)),
        }

    @property
    def attributes(self) -> dict[str, Any]:
        activation = "silu" if self.silu else "identity"
        return super().attributes | {"activation": activation, "newest_first": self.newest_first}

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for what a GPU makes of the flags, and for shares of the parameter gradients."""
        *leading, _ = output_shape
        leading[self.time_axis] += self.taps + _native.CONV_SCRATCH_STEPS
        reaches = math.prod(leading) if "flags" in operands else 0
        if not any(map(self.is_param_gradient, self.results)):
            return reaches
        # Under 5% of the output or else 1 MB, and never more than a share for each step.
        size, value_bytes = math.prod(output_shape), self.state_dtype.itemsize
        allowance = max_dim(size * self.data_dtype.itemsize // 21, 10**6) // value_bytes
        return max_dim(reaches, min_dim(allowance, reaches + size * (self.taps + 1)))

    def is_faster_in_plain_jax(self, operands: Mapping[str, Any], on_one_cpu: bool) -> bool:
        """On a CPU, XLA's vectors also run along time, and ours only across a step."""
        step = math.prod(self.output_shape(operands)[self.time_axis + 1 :])
        is_narrow = on_one_cpu and "flags" not in operands and step < _NARROW_STEP[self.backward]
        return (is_narrow or self.has_at_most(1, operands)) and self.taps <= MAX_UNROLLED_TAPS

    @property
    def saved(self) -> Names:
        return ("slopes",) if saves_slopes(self.taps, self.silu) else ()

    def saving(self, operands: Names) -> tuple[Self, Names]:
        return dataclasses.replace(self, results=("output", *self.saved)), operands + self.saved

    def pulled_back(self, kept: Arrays, cotangents: Arrays, run: Run) -> Arrays:
        needs_x = "d_w" in self.results or self.silu
        return run(self, {n: x for n, x in kept.items() if n != "x" or needs_x} | cotangents)

    def giving(self, used: Names) -> Self:
        return dataclasses.replace(self, results=used) if self.backward else self
