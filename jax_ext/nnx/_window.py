"""Each step's input beside the inputs that came just before it in its segment."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jax_ext._sequence import Sequences, predecessors


def windows(inputs: Array, earlier: Array, sequences: Sequences) -> tuple[Array, Array]:
    """Runs a shift register over `inputs`, which is emptied wherever a state would be.

    Args:
        inputs: `[..., T, D]` or `[T, ..., D]`, with zeros for padding.
        earlier: The register before the first valid step, `[..., window - 1, D]`, oldest first.
        sequences: The layout of `inputs`.

    Returns:
        The register after the last valid step, and `[x_t, x_{t-1}, …]` along the last axis.
    """
    delayed = [inputs]
    register: list[Array] = []
    for slot in reversed(range(earlier.shape[-2])):
        fed = dataclasses.replace(sequences, initial_carry=earlier[..., slot, :])
        start = fed.start(earlier.dtype)
        assert start is not None
        last = fed.last_valid_step(delayed[-1].astype(earlier.dtype), otherwise=start)
        register.insert(0, jnp.squeeze(last, fed.time_axis))
        start = start.astype(inputs.dtype)
        delayed.append(predecessors(delayed[-1], start, fed.flags(), fed.time_axis, fed.reverse))
    return jnp.stack(register, axis=-2) if register else earlier, jnp.concatenate(delayed, axis=-1)
