"""The operands and results of a recurrence's passes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ext._cells.driver.cell import Cell
from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays, Names, SequencePass, cotangent


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScanSpec(SequencePass):
    family = "scan"

    cell: Cell
    data_dtype: np.dtype

    @property
    def large_operands(self) -> Names:
        return (*self.cell.inputs, "states", "d_output")

    @property
    def attributes(self) -> dict[str, Any]:
        return super().attributes | {"cell": self.cell.name}

    @property
    def params(self) -> Names:
        return self.cell.params

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        leading = lax.broadcast_shapes(*(operand.shape[:-1] for operand in operands.values()))
        name = "states" if self.backward else self.cell.inputs[0]
        return (*leading, operands[name].shape[-1] // self.cell.blocks(name))

    def axes_of(self, name: str, rank: int) -> set[int]:
        if self.is_param_gradient(name):
            return {*self.group_axes, rank - 1}
        if name in ("final_carry", "d_initial_carry"):
            return set(range(rank)) - {self.time_axis}
        return set(range(rank))

    def cuttable_axes(self, rank: int) -> set[int]:
        return set(range(rank - self.cell.has_packed_inputs))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        *leading, channels = super().result_shape(result, output_shape)
        return (*leading, channels * self.cell.blocks(result.removeprefix("d_")))

    def result_dtype(self, result: str) -> np.dtype:
        is_data = result in ("output", *map(cotangent, self.cell.inputs))
        return self.data_dtype if is_data else self.state_dtype

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for each row's share of the parameter gradients, or for a GPU to split time."""
        shares = sum(map(self.is_param_gradient, self.results))
        # 6 / 124 is just under 5%, and leaves tiles of 128 steps some slack for the header.
        values_per_tile = 6 * self.data_dtype.itemsize // self.state_dtype.itemsize
        tile_values = output_shape[self.time_axis] // 124 * values_per_tile
        sequences = math.prod(self.result_shape("final_carry", output_shape))
        return sequences * jax.core.max_dim(shares, tile_values)

    @property
    def saved_results(self) -> Names:
        # A gradient can be the small difference of states, so rounded ones will not do.
        output_serves = self.cell.output_is_state and self.data_dtype == self.state_dtype
        return () if output_serves else ("states",)

    def gradients(self, perturbed: Names) -> Names:
        optional = (*self.cell.params, "initial_carry", "mask")
        return (*self.cell.inputs, *(name for name in optional if name in perturbed))

    def parts(self, given: Names) -> list[Self]:
        """No kernel gives a mask's gradient. Apart from the others, it costs nothing if unused."""
        if "d_mask" not in self.results:
            return [self]
        return [
            dataclasses.replace(self, results=tuple(x for x in self.results if x != "d_mask")),
            dataclasses.replace(self, results=("d_mask",), implementation="xla"),
        ]

    def residuals(self, operands: Arrays, results: Arrays) -> Arrays:
        unread = set(self.cell.inputs) - set(self.cell.backward_inputs)
        kept = {name: operand for name, operand in operands.items() if name not in unread}
        return kept | {"states": results.get("states", results["output"])}

    def backward_operands(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        if "d_output" in cotangents:
            return residuals | cotangents
        states = residuals["states"]
        one_step = (1,) * (states.ndim - 1) + states.shape[-1:]
        return residuals | cotangents | {"d_output": jnp.zeros(one_step, self.data_dtype)}
