"""The operands and results of a selective scan's passes. A channel's states lie along time."""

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

STREAMS = ("x", "delta", "z")
COUPLINGS = ("b", "c")
BY_CHANNEL = ("d", "delta_bias")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectiveSpec(SequencePass):
    family = "selective"

    data_dtype: np.dtype
    states: int
    softplus: bool

    @property
    def cuts(self) -> _native.SelectiveCuts:
        return _native.SelectiveCuts(self.state_dtype.itemsize)

    @functools.cached_property
    def roles(self) -> Mapping[str, Role]:
        def saved_slots(steps: int) -> int:
            return max_dim(steps - 1, 0) // self.cuts.interval * self.states

        state = self.state_dtype
        carry = Role(Kind.ROWS, state, slots=lambda _: self.states)
        table = Role(Kind.ROWS, state, slots=lambda _: self.states * (self.entry_count or 0))
        return {
            **dict.fromkeys((*STREAMS, "output"), Role(Kind.STEPS, self.data_dtype)),
            **dict.fromkeys(COUPLINGS, Role(Kind.STEPS, state, shared=self.states)),
            **dict.fromkeys(BY_CHANNEL, Role(Kind.PARAM, state)),
            **dict.fromkeys(("initial_carry", "final_carry"), carry),
            "a": dataclasses.replace(carry, kind=Kind.PARAM),
            "saved": Role(Kind.ROWS, state, slots=saved_slots),
            **dict.fromkeys(("starts", "ends"), table),
            "entries": Role(Kind.STEPS, np.dtype(np.int32)),
            "flags": Role(Kind.STEPS, np.dtype(np.uint8)),
        }

    @property
    def attributes(self) -> dict[str, Any]:
        return super().attributes | {"softplus": self.softplus}

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for a GPU to cut rows into chunks, and for shares of the gradients that are sums."""
        cuts, steps, channels = self.cuts, output_shape[self.time_axis], output_shape[-1]
        rows = math.prod(n for axis, n in enumerate(output_shape[:-1]) if axis != self.time_axis)
        lanes = rows * channels
        chunk_lanes = min_dim(lanes * (steps // cuts.least_chunk_steps), cuts.most_chunk_lanes)
        maps = 2 * self.states * chunk_lanes
        if not self.backward:
            return maps
        blocks = (channels + cuts.block_channels - 1) // cuts.block_channels
        of_steps = 2 * self.states * rows * blocks * steps
        return maps + of_steps + (self.states + 2) * (lanes + chunk_lanes)

    def is_faster_in_plain_jax(self, operands: Mapping[str, Any], on_one_cpu: bool) -> bool:
        return self.has_at_most(1, operands)

    @property
    def saved(self) -> Names:
        return ("saved",)

    def saving(self, operands: Names) -> tuple[Self, Names]:
        return self.giving(tuple(dict.fromkeys(self.results + self.saved))), operands + self.saved

    def pulled_back(self, kept: Arrays, cotangents: Arrays, run: Run) -> Arrays:
        unreached = () if "d_output" in cotangents else ("d_c", "d_d", "d_z")
        results = tuple(name for name in self.results if name not in unreached)
        return run(self.giving(results), kept | cotangents) if results else {}

    def giving(self, used: Names) -> Self:
        return dataclasses.replace(self, results=used)
