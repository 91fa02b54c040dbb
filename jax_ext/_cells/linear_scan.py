"""The first-order linear recurrence."""

import dataclasses
from typing import ClassVar, Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.driver.cell import Cell, Step
from jax_ext._cells.driver.op import run_recurrence
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._sequence.options import SequenceOptions, Sequences


@dataclasses.dataclass(frozen=True)
class LinearScanCell(Cell):
    inputs: ClassVar[tuple[str, ...]] = ("a", "b")
    is_affine = True

    @property
    def name(self) -> str:
        return "linear_scan"

    @property
    def backward_inputs(self) -> tuple[str, ...]:
        return ("a",)

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        state = step["a"] * previous + step["b"]
        return state, state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        d_state = d_state + d_output
        return step["a"] * d_state, {"a": d_state * previous, "b": d_state}


@dataclasses.dataclass(frozen=True)
class ConstantScanCell(LinearScanCell):
    """The same step, with `a` as a parameter."""

    inputs = ("b",)
    params = ("a",)

    @property
    def name(self) -> str:
        return "constant_scan"

    @property
    def backward_inputs(self) -> tuple[str, ...]:
        return ()


@overload
def linear_scan(
    a: ArrayLike,
    b: ArrayLike,
    *,
    return_carry: Literal[False] = False,
    **options: Unpack[SequenceOptions],
) -> Array: ...
@overload
def linear_scan(
    a: ArrayLike, b: ArrayLike, *, return_carry: Literal[True], **options: Unpack[SequenceOptions]
) -> tuple[Array, Array]: ...
@overload
def linear_scan(
    a: ArrayLike, b: ArrayLike, *, return_carry: bool, **options: Unpack[SequenceOptions]
) -> Array | tuple[Array, Array]: ...
def linear_scan(
    a: ArrayLike,
    b: ArrayLike,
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
    """Runs `h' = a·h + b` along time, for each channel on its own.

    The keywords are the sequence options of `jax_ext.indrnn`. If `a`, `b` or `initial_carry` is
    complex, so are the results, and gradients follow JAX's convention.

    Args:
        a: The gates, which broadcast to the shape of `b`. A scalar or `[D]` is a parameter: it is
            never expanded in memory, and does not affect the output's dtype. At a higher rank it
            is data.
        b: The inputs, `[..., T, D]`.

    Returns:
        Each step's state, with the shape of `b` and the promoted dtype of the data. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> linear_scan(0.5, jnp.ones((3, 1)), initial_carry=-2.0)[:, 0].tolist()
        [0.0, 1.0, 1.5]
    """
    a, b = checks.real_or_complex_array("a", a), checks.real_or_complex_array("b", b)
    sequences = Sequences.checked(
        "b",
        b.shape,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
        carry_array=checks.real_or_complex_array,
    )
    checks.broadcasts("a", a, b.shape, "the shape of b")
    cell = ConstantScanCell() if a.ndim < 2 else LinearScanCell()
    return run_recurrence(cell, {"a": a, "b": b}, sequences, return_carry, implementation)
