"""From a recurrence's checked arguments to its results."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext import _checks
from jax_ext._checks import Implementation
from jax_ext._gradient_clip import with_clipped_gradients
from jax_ext._scan import derivative, reference
from jax_ext._scan.cell import Arrays, Cell, Pass
from jax_ext._sequence import Sequences, with_rank
from jax_ext._sharding import shard_like, vary_together


def run_recurrence(
    cell: Cell,
    operands: Arrays,
    sequences: Sequences,
    return_carry: bool,
    implementation: Implementation,
    grad_clip: float | None = None,
) -> Array | tuple[Array, Array]:
    """`operands` holds the cell's inputs and parameters as the user gave them, and the `"mask"`."""
    _checks.implementation(implementation)
    return_carry = _checks.flag("return_carry", return_carry)
    grad_clip = _checks.bound("grad_clip", grad_clip)
    return _recurrence(cell, return_carry, implementation, grad_clip, operands, sequences)


def state_dtype(*operands: Array | None) -> np.dtype:
    """float64 if an operand is, and float32 otherwise. Python scalars do not count."""
    types = [jax.typeof(operand) for operand in operands if operand is not None]
    wide = any(x.dtype == np.float64 and not (x.weak_type and x.ndim == 0) for x in types)
    return np.dtype(np.float64 if wide else np.float32)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _recurrence(
    cell: Cell,
    return_carry: bool,
    implementation: Implementation,
    grad_clip: float | None,
    operands: Arrays,
    sequences: Sequences,
) -> Any:
    op = functools.partial(_unclipped, cell, return_carry, implementation)
    if grad_clip is None:
        return op(operands, sequences)
    return with_clipped_gradients(op, grad_clip, operands, sequences)


def _unclipped(
    cell: Cell,
    return_carry: bool,
    implementation: Implementation,
    operands: Arrays,
    sequences: Sequences,
) -> Array | tuple[Array, Array]:
    spec = Pass(
        cell=cell,
        time_axis=sequences.time_axis,
        reverse=sequences.reverse,
        data_dtype=data_dtype(*(operands[name] for name in cell.inputs)),
        state_dtype=state_dtype(*operands.values(), sequences.initial_carry),
        results=("output", "final_carry") if return_carry else ("output",),
        kernel_only=implementation == "kernel",
    )
    run = reference.run if implementation == "xla" else derivative.run
    operands = _normalise(spec, operands, sequences)
    data = next(operands[n] for n in cell.inputs if operands[n].shape[:-1] == sequences.shape[:-1])
    results = run(spec, vary_together(shard_like(data, operands, spec.time_axis)))
    if return_carry:
        return jnp.squeeze(results["final_carry"], spec.time_axis), results["output"]
    return results["output"]


def data_dtype(*inputs: Array) -> np.dtype:
    """The promoted dtype of per-step data, in which integers count as float32."""
    floats = [x if x.dtype in _checks.FLOAT_DTYPES else np.float32 for x in inputs]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*floats)


def _normalise(spec: Pass, operands: Arrays, sequences: Sequences) -> Arrays:
    """Gives the operands the dtypes and the rank of docs/ffi.md. Only channels are expanded."""

    def convert(name: str, operand: Array) -> Array:
        if name == "mask":
            operand = lax.stop_gradient(operand)
            too_wide = operand.dtype.itemsize > spec.state_dtype.itemsize
            dtype = spec.state_dtype if too_wide else operand.dtype
        else:
            dtype = spec.data_dtype if name in spec.cell.inputs else spec.state_dtype
        operand = with_rank(operand.astype(dtype), len(sequences.shape))
        if name == "mask":
            return operand
        channels = sequences.shape[-1] * spec.cell.blocks(name)
        return jnp.broadcast_to(operand, (*operand.shape[:-1], channels))

    options = {"flags": sequences.flags(), "initial_carry": sequences.start(spec.state_dtype)}
    return {name: convert(name, operand) for name, operand in operands.items()} | {
        name: operand for name, operand in options.items() if operand is not None
    }
