"""A moving average with a gate at each step."""

import dataclasses
from typing import Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.driver.cell import Cell, Step
from jax_ext._cells.driver.op import run_recurrence
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._sequence.options import SequenceOptions, Sequences


@dataclasses.dataclass(frozen=True)
class ForgetMultCell(Cell):
    inputs = ("x", "f")
    is_affine = True

    @property
    def name(self) -> str:
        return "forget_mult"

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        state = step["f"] * step["x"] + (1 - step["f"]) * previous
        return state, state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        d_state = d_state + d_output
        gradients = {"x": step["f"] * d_state, "f": (step["x"] - previous) * d_state}
        return (1 - step["f"]) * d_state, gradients


@overload
def forget_mult(
    x: ArrayLike,
    f: ArrayLike,
    *,
    return_carry: Literal[False] = False,
    **options: Unpack[SequenceOptions],
) -> Array: ...
@overload
def forget_mult(
    x: ArrayLike, f: ArrayLike, *, return_carry: Literal[True], **options: Unpack[SequenceOptions]
) -> tuple[Array, Array]: ...
@overload
def forget_mult(
    x: ArrayLike, f: ArrayLike, *, return_carry: bool, **options: Unpack[SequenceOptions]
) -> Array | tuple[Array, Array]: ...
def forget_mult(
    x: ArrayLike,
    f: ArrayLike,
    *,
    initial_carry: ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
) -> Array | tuple[Array, Array]:
    """Runs `h' = f·x + (1 - f)·h` along time, for each channel on its own.

    The keywords are the sequence options of `jax_ext.indrnn`.

    Args:
        x: The new values, `[..., T, D]`.
        f: The gates, with the shape of `x`. A gate of 1 takes the new value and forgets the state.

    Returns:
        Each step's state, with the shape of `x` and the promoted dtype of `x` and `f`. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> forget_mult(jnp.ones((3, 1)), jnp.full((3, 1), 0.5))[:, 0].tolist()
        [0.5, 0.75, 0.875]
    """
    x, f = checks.real_array("x", x), checks.real_array("f", f)
    sequences = Sequences.checked(
        "x",
        x.shape,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
    )
    checks.shape("f", f, x.shape, "the shape of x")
    return run_recurrence(
        ForgetMultCell(), {"x": x, "f": f}, sequences, return_carry, implementation
    )
