"""Keeps padding out of work that JAX does for all steps at once.

A padded step's cotangent is 0, but its derivative may be infinite, as that of `log(0)` is. Their
product would give a parameter a NaN. So a padded step repeats a valid one, which has to be sound.
"""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_ext._sequence.steps import StepFlag, first_valid_turn, turns_along


@dataclasses.dataclass(frozen=True)
class Padding:
    valid: Array
    """It has the leading axes of the arrays that the methods take."""
    time_axis: int
    reverse: bool

    @classmethod
    def of(cls, flags: Array, time_axis: int, reverse: bool) -> Self:
        return cls(~StepFlag.PADDING.marks(flags), time_axis, reverse)

    def replayed(self, values: Array) -> Array:
        """With each row's first valid step at its padded ones."""
        if _is_key(values):
            return values
        axis, turns = self.time_axis, turns_along(self.valid.shape, self.time_axis, self.reverse)
        is_first = turns == first_valid_turn(self.valid, axis, self.reverse)
        return where(self.valid, values, self.borrowed(_picked(values, is_first, (axis,))))

    def borrowed(self, values: Array) -> Array:
        """Rows with no valid step take the values of the first that has one. No gradient passes."""
        if _is_key(values):
            return values
        has_valid = self.valid.any(self.time_axis, keepdims=True)
        rows = jnp.arange(has_valid.size).reshape(has_valid.shape)
        is_donor = rows == jnp.where(has_valid, rows, has_valid.size).min()
        row_axes = tuple(axis for axis, size in enumerate(has_valid.shape) if size != 1)
        return _held(where(has_valid, values, _picked(values, is_donor, row_axes)))

    def zeroed(self, values: Array) -> Array:
        return where(self.valid, values, jnp.zeros_like(values))

    def guarded(self, param: Array) -> Array:
        """With no gradient if no step at all is valid, since there is then none to repeat."""
        own, varying = (jax.typeof(x).manual_axis_type.varying for x in (param, self.valid))
        if not (jnp.issubdtype(jax.typeof(param).dtype, jnp.inexact) and own >= varying):
            return param
        return jnp.where(self.valid.any(), param, _held(param))


def where(holds: Array, chosen: Array, other: Array) -> Array:
    """`holds` has the leading axes of the others."""
    return jnp.where(lax.expand_dims(holds, range(holds.ndim, chosen.ndim)), chosen, other)


def _picked(values: Array, is_chosen: Array, axes: tuple[int, ...]) -> Array:
    """A sum, as a gather would not follow every sharding."""
    chosen = where(is_chosen, _held(values), jnp.zeros((), values.dtype))
    return chosen.sum(axes, keepdims=True, dtype=values.dtype)


@jax.custom_jvp
def _held(values: Array) -> Array:
    """`stop_gradient`, which `jax.linear_transpose` refuses in a step that is linear."""
    return values


@functools.partial(_held.defjvp, symbolic_zeros=True)
def _held_jvp(primals: tuple[Array], _: Any) -> tuple[Array, Any]:
    return lax.stop_gradient(*primals), SymbolicZero(jax.typeof(*primals).to_tangent_aval())


def _is_key(values: Array) -> bool:
    return jnp.issubdtype(values.dtype, jax.dtypes.prng_key)
