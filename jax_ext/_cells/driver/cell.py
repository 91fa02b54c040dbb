"""What the scan machinery asks of a recurrence."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from jax import Array

from jax_ext._core.spec import Arrays
from jax_ext._sequence.steps import StepFlag

Step = Mapping[str, Array]
"""A cell's inputs at one step, its parameters and its `"mask"`, all in the state's dtype."""


def is_fresh(step: Step) -> Array | bool:
    """Whether the step starts from nothing. Only for a cell that `tells_fresh_steps`."""
    return "flags" in step and StepFlag.FROM_NOTHING.marks(step["flags"])


class Cell(abc.ABC):
    """One step of a recurrence, in plain JAX. Cells are static arguments, so they must hash.

    The names and counts here match rust/core/src/v1/cell.rs.
    """

    inputs: ClassVar[tuple[str, ...]]
    """The operands that have a value at each step."""
    params: ClassVar[tuple[str, ...]] = ()
    """The operands that have one value for each channel."""
    is_affine: ClassVar[bool] = False
    """Whether the next state is affine in the previous one, so that shards of time compose."""
    tells_fresh_steps: ClassVar[bool] = False
    """Whether a step from nothing differs from one from a zero carry."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The cell's name in the native library."""

    def blocks(self, operand: str) -> int:
        """How many values an operand holds for each channel, in blocks side by side."""
        return 1

    def prepared(self, operands: Arrays, dtype: np.dtype) -> Arrays:
        """From the op's operands to the cell's, in JAX. `dtype` is the state's."""
        return operands

    @property
    def has_packed_inputs(self) -> bool:
        return any(self.blocks(name) > 1 for name in self.inputs)

    @property
    def backward_inputs(self) -> tuple[str, ...]:
        """The inputs that `pull_back` needs as well as the states. No others are kept for it."""
        return self.inputs

    @property
    def output_is_state(self) -> bool:
        return True

    @abc.abstractmethod
    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        """The next state, and the step's output."""

    @abc.abstractmethod
    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        """The cotangents of the previous state, and of the inputs, parameters and mask."""
