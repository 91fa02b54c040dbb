"""From a recurrence's checked arguments to its results."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ext._cells.driver.cell import Cell
from jax_ext._cells.driver.passes import ScanPass
from jax_ext._core import checks, derivative
from jax_ext._core.checks import Implementation
from jax_ext._core.dtypes import complex_if_any, data_dtype, exact_dtype, state_dtype
from jax_ext._core.gradient_clip import with_clipped_gradients
from jax_ext._core.spec import Arrays
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.steps import with_rank
from jax_ext._sharding.operands import sharded_like


def run_recurrence(
    cell: Cell,
    operands: Arrays,
    sequences: Sequences,
    return_carry: bool,
    implementation: Implementation,
    grad_clip: float | None = None,
) -> Array | tuple[Array, Array]:
    """`operands` holds the op's inputs and parameters as the user gave them, and the `"mask"`."""
    checks.implementation(implementation)
    return_carry = checks.flag("return_carry", return_carry)
    grad_clip = checks.bound("grad_clip", grad_clip)
    return _recurrence(cell, return_carry, implementation, grad_clip, operands, sequences)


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
    if grad_clip is not None:
        op = functools.partial(with_clipped_gradients, op, grad_clip)
    data = max(
        (operands[name] for name in cell.inputs),
        key=lambda x: (
            x.shape[:-1] == sequences.shape[:-1],
            x.shape == sequences.shape,
            sum(map(bool, jax.typeof(x).sharding.spec)),
        ),
    )
    return sharded_like(data, sequences.result_axes(return_carry), op, operands, sequences)


def _unclipped(
    cell: Cell,
    return_carry: bool,
    implementation: Implementation,
    operands: Arrays,
    sequences: Sequences,
) -> Array | tuple[Array, Array]:
    state = state_dtype(*operands.values(), sequences.initial_carry)
    inputs = [operands[name] for name in cell.inputs]
    spec = ScanPass(
        cell=cell,
        time_axis=sequences.time_axis,
        reverse=sequences.reverse,
        data_dtype=complex_if_any(exact_dtype(*inputs), state),
        state_dtype=state,
        results=("output", "final_carry") if return_carry else ("output",),
        implementation=implementation,
    )
    results = derivative.run(spec, _normalise(spec, operands, sequences))
    output = results["output"].astype(complex_if_any(data_dtype(*inputs), state))
    return (jnp.squeeze(results["final_carry"], spec.time_axis), output) if return_carry else output


def _normalise(spec: ScanPass, operands: Arrays, sequences: Sequences) -> Arrays:
    """Gives the operands the dtypes and the rank of docs/ffi.md. Only channels are expanded."""

    def convert(name: str, operand: Array) -> Array:
        if name == "mask":
            too_wide = operand.dtype.itemsize > spec.state_dtype.itemsize
            dtype = spec.state_dtype if too_wide else operand.dtype
        else:
            dtype = spec.data_dtype if name in spec.cell.inputs else spec.state_dtype
        operand = with_rank(operand.astype(dtype), len(sequences.shape))
        if name == "mask":
            return operand
        channels = sequences.shape[-1] * spec.cell.blocks(name)
        return jnp.broadcast_to(operand, (*operand.shape[:-1], channels))

    operands = spec.cell.prepared(operands, spec.state_dtype)
    flags = sequences.explicit_flags() if spec.cell.tells_fresh_steps else sequences.flags()
    options = {"flags": flags, "initial_carry": sequences.start(spec.state_dtype)}
    return {name: convert(name, operand) for name, operand in operands.items()} | {
        name: operand for name, operand in options.items() if operand is not None
    }
