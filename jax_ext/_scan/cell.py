"""What the scan machinery asks of a recurrence, and the description of one pass."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._checks import Shape

Step = Mapping[str, Array]
"""A cell's inputs at one step, its parameters and its `"mask"`, all in the state's dtype."""

Arrays = dict[str, Array]
"""A pass's operands or results, by the names in docs/ffi.md. All have the output's rank."""


class Cell(abc.ABC):
    """One step of a recurrence, in plain JAX. Cells are static arguments, so they must hash.

    The names and counts here match rust/core/src/cell.rs.
    """

    inputs: ClassVar[tuple[str, ...]]
    """The operands that have a value at each step."""
    params: ClassVar[tuple[str, ...]] = ()
    """The operands that have one value for each channel."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The cell's name in the native library."""

    def blocks(self, operand: str) -> int:
        """How many values an operand holds for each channel, in blocks side by side."""
        return 1

    @property
    def backward_inputs(self) -> tuple[str, ...]:
        """The inputs that `pull_back` needs as well as the states. No others are kept for it."""
        return self.inputs

    @property
    def output_is_state(self) -> bool:
        return True

    @property
    def needs_exact_states(self) -> bool:
        """Whether `pull_back` suffers if the states are rounded to bfloat16."""
        return False

    @abc.abstractmethod
    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        """The next state, and the step's output."""

    @abc.abstractmethod
    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        """The cotangents of the previous state, and of the inputs and parameters."""


def cotangent(name: str) -> str:
    return f"d_{name}"


@dataclasses.dataclass(frozen=True)
class Pass:
    """The static half of a forward or backward call."""

    cell: Cell
    time_axis: int
    reverse: bool
    data_dtype: np.dtype
    state_dtype: np.dtype
    results: tuple[str, ...]
    kernel_only: bool
    """Whether a platform without our kernels is an error."""
    backward: bool = False
    group_axes: tuple[int, ...] = ()
    """The batch axes that parameter gradients keep. They are summed over the others."""

    def is_param_gradient(self, result: str) -> bool:
        return result in map(cotangent, self.cell.params)

    def result_axes(self, result: str, rank: int) -> set[int]:
        """The axes on which a result has the output's size. It has size 1 on the others."""
        if self.is_param_gradient(result):
            return {*self.group_axes, rank - 1}
        if result in ("final_carry", "d_initial_carry"):
            return set(range(rank)) - {self.time_axis}
        return set(range(rank))

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        leading = lax.broadcast_shapes(*(operand.shape[:-1] for operand in operands.values()))
        name = "states" if self.backward else self.cell.inputs[0]
        return (*leading, operands[name].shape[-1] // self.cell.blocks(name))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        axes = self.result_axes(result, len(output_shape))
        *leading, channels = (size if axis in axes else 1 for axis, size in enumerate(output_shape))
        return (*leading, channels * self.cell.blocks(result.removeprefix("d_")))

    def result_dtype(self, result: str) -> np.dtype:
        if result == "states":
            # Only bfloat16 has its state's range. Other narrow types would overflow or underflow.
            has_range = self.data_dtype == jnp.bfloat16 and self.state_dtype == np.float32
            rounds = has_range and not self.cell.needs_exact_states
            return self.data_dtype if rounds else self.state_dtype
        is_data = result in ("output", *map(cotangent, self.cell.inputs))
        return self.data_dtype if is_data else self.state_dtype
