"""Runs a step that is written for one channel, on operands that already lie as the kernel's do.

Such a step needs no stages, and its cell serves every shape.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jax_ext._core import derivative
from jax_ext._core.checks import Implementation
from jax_ext._core.spec import Arrays
from jax_ext._scan.cell import Cell
from jax_ext._scan.graph import Graph, Step, Var
from jax_ext._scan.layout import Domain, Layout, Port
from jax_ext._scan.passes import CellPass
from jax_ext._sequence.carries import Carries
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import varying_axes, varying_over

ChannelStep = Callable[[Arrays, Array, Arrays], tuple[Array, Array]]
"""From the parameters, the state and the inputs, to the next state and the output."""

_DOMAIN = Domain(shape=(1,), time_axis=0)
_ROWS = Layout(Var(ShapedArray((), np.dtype(np.uint8))), (), _DOMAIN)
_cells: weakref.WeakKeyDictionary[Any, Cell] = weakref.WeakKeyDictionary()
"""By jaxpr, which JAX keeps for a function and its types."""


def scan(
    step: ChannelStep,
    params: Arrays,
    inputs: Arrays,
    blocks: dict[str, int],
    sequences: Sequences,
    dtype: np.dtype,
    implementation: Implementation,
) -> tuple[Array, Array]:
    """The final state, which has this `dtype`, and the outputs. Segments start from 0.

    Operands have the data's rank. Parameters have all its channels, and inputs may broadcast.
    """
    carries, time_axis = Carries(sequences, dtype), sequences.time_axis
    varying = varying_axes((params, inputs, carries.operands))
    like = jax.typeof(varying_over(varying, jnp.zeros(1)))

    def types(arrays: Arrays) -> dict[str, ShapedArray]:
        return {n: like.update(shape=(blocks.get(n, 1),), dtype=x.dtype) for n, x in arrays.items()}

    cell = _cell(step, types(params), like.update(dtype=dtype), types(inputs))
    operands = dict(carries.operands)
    for port, array in zip(cell.inputs, jax.tree.leaves(inputs), strict=True):
        operands[port.names("input")[0]] = array
    for port, array in zip(cell.params, jax.tree.leaves(params), strict=True):
        operands |= _by_part(port, "param", array)
    for name in operands.keys() & {"initial_carry", "starts"}:
        operands |= _by_part(cell.states[0], name, operands.pop(name))

    batch_axes = tuple(axis for axis in range(len(sequences.shape) - 1) if axis != time_axis)
    spec = CellPass.forward_of(
        cell,
        sequences.shape[time_axis],
        sequences.shape[time_axis + 1 :],
        rows=_ROWS if "flags" in operands else None,
        entry_count=sequences.num_segments,
        has_inits=False,
        time_axis=time_axis,
        reverse=sequences.reverse,
        implementation=implementation,
        group_axes=tuple(a for a in batch_axes if any(x.shape[a] != 1 for x in params.values())),
        mapped_axes=batch_axes,
        maps_channels=True,
    )
    results = derivative.run(spec, operands)
    parts = [results[name] for name in cell.states[0].names(spec.last_states)]
    return carries.final(functools.reduce(lax.complex, parts)), results["output0"]


def _by_part(port: Port, prefix: str, array: Array) -> Arrays:
    parts = (array.real, array.imag) if port.layout.is_complex else (array,)
    return dict(zip(port.names(prefix), parts, strict=True))


def _cell(step: ChannelStep, params: dict[str, ShapedArray], *others: Any) -> Cell:
    jaxpr = jax.make_jaxpr(step)(params, *others)
    if jaxpr not in _cells:
        graph = Graph.of(jaxpr)
        placements = dict.fromkeys((*graph.inputs, *graph.outputs), (None,))
        _cells[jaxpr] = Cell(Step(graph, len(params), state_count=1), _DOMAIN, placements)
    return _cells[jaxpr]
