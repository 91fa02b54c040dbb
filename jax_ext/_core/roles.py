"""What an array is to a pass. Its shape, and how it is mapped and sharded, follow from that."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np


class Kind(enum.Enum):
    STEPS = enum.auto()
    """It has all the output's axes, unless it broadcasts."""
    ROWS = enum.auto()
    """It has no steps."""
    PARAM = enum.auto()
    """Nor has this, and its gradient is summed over rows too."""


@dataclasses.dataclass(frozen=True)
class Role:
    """That of an operand or a result, and of its tangent and cotangent."""

    kind: Kind
    dtype: np.dtype
    """As a result, or as a gradient."""
    blocks: int = 1
    """Its values on the last axis for each of the output's."""
    slots: Callable[[int], int] = lambda steps: 1
    """If it has no steps, its size along time."""
    shared: int | None = None
    """If its last axis has no channels, how many values lie there. All channels share them."""


def cotangent(name: str) -> str:
    return f"d_{name}"


def primal(name: str) -> str:
    return name.removeprefix(cotangent(""))
