"""What layers do to their inputs before they use them."""

import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from jax_ext._core.checks import Shape
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import sharded_like


def in_dtype(inputs: Array, dtype: Dtype | None) -> Array:
    return inputs if dtype is None else inputs.astype(dtype)


def check_features(name: str, shape: Shape, features: int) -> None:
    if not isinstance(shape, tuple | list):
        raise TypeError(f"{name} must be a shape, such as (batch, {features}), got {shape!r:.80}")
    if tuple(shape[-1:]) != (features,):
        raise ValueError(
            f"{name} must have {features} features on its last axis, got shape {shape}"
        )


def without_padding(inputs: Array, sequences: Sequences) -> Array:
    """Zeroes padding, so that a NaN in it cannot reach a projection's gradient."""

    def zeroed(inputs: Array, sequences: Sequences) -> Array:
        valid = sequences.valid()
        return inputs if valid is None else jnp.where(valid, inputs, jnp.zeros((), inputs.dtype))

    return sharded_like(
        inputs, sequences.result_axes(return_carry=False), zeroed, inputs, sequences
    )
