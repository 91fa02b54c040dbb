"""The operands and results of a cell's two kernels."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ext import _native
from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays, Names, SequencePass, cotangent
from jax_ext._scan.cell import Cell, Program
from jax_ext._scan.layout import Layout, Port, Stream

_SHORTEST_TILE = 256
"""A call has scratch to split time among a GPU's blocks, in tiles of this many steps or more."""


def names_of(ports: Sequence[Port], prefix: str) -> Names:
    return tuple(name for port in ports for name in port.names(prefix))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CellSpec(SequencePass):
    family = "scan"
    version = 2

    cell: Cell
    program: Program
    """This pass's."""
    rows: Layout | None = dataclasses.field(repr=False)
    """How the flags lie, if there are any."""
    has_inits: bool
    interval: int
    """Every how many steps the states are saved."""
    mapped_axes: tuple[int, ...] = ()
    """Those that `vmap` has added to the cell's domain."""

    def analysis(self, program: Program, *, backward: bool) -> _native.Analysis:
        has_flags = self.rows is not None
        return program.analysis(backward=backward, has_flags=has_flags, has_inits=self.has_inits)

    def running(self, program: Program, results: Names, *, backward: bool) -> Self:
        dtype = np.dtype(self.analysis(program, backward=backward).state_dtype)
        return dataclasses.replace(
            self, program=program, results=results, backward=backward, state_dtype=dtype
        )

    @property
    def _streams(self) -> dict[str, Stream]:
        return {stream.name: stream for stream in (*self.program.inputs, *self.program.outputs)}

    @property
    def large_operands(self) -> Names:
        return tuple(stream.name for stream in self.program.inputs)

    @property
    def params(self) -> Names:
        return names_of(self.cell.params, "param") + names_of(self.cell.states, "init")

    @property
    def attributes(self) -> dict[str, Any]:
        def listed(streams: Sequence[Stream]) -> str:
            return " ".join(f"{x.name}:{x.blocks}:{x.interleaved}" for x in streams)

        return super().attributes | {
            "program": self.program.text,
            "inputs": listed(self.program.inputs),
            "outputs": listed(self.program.outputs),
            "interval": np.int64(self.interval),
        }

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        shapes = (x.shape[:-1] for name, x in operands.items() if not name.startswith("saved"))
        return (*lax.broadcast_shapes(*shapes), operands["initial_carry0"].shape[-1])

    def axes_of(self, name: str, rank: int) -> set[int]:
        if self.is_param_gradient(name):
            return {*self.group_axes, rank - 1}
        has_steps = name == "flags" or name in self._streams
        return {axis for axis in range(rank) if has_steps or axis != self.time_axis}

    def cuttable_axes(self, rank: int) -> set[int]:
        return set(range(rank - any(x.blocks * x.interleaved > 1 for x in self._streams.values())))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        shape = list(super().result_shape(result, output_shape))
        if result.startswith("saved"):
            steps = output_shape[self.time_axis]
            shape[self.time_axis] = jax.core.max_dim(steps - 1, 0) // self.interval
        if stream := self._streams.get(result):
            shape[-1] *= stream.blocks * stream.interleaved
        return tuple(shape)

    def result_dtype(self, result: str) -> np.dtype:
        if stream := self._streams.get(result):
            return stream.dtype
        if self.is_param_gradient(result):
            return self.state_dtype
        number = int(result.removeprefix(result.rstrip("0123456789")))
        return next(port.dtype for port in self.cell.states if number in port.numbers)

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for each row's share of the parameter gradients, or for a GPU to split time."""
        shares = sum(map(self.is_param_gradient, self.results))
        values = shares
        if tile_values := self.analysis(self.program, backward=self.backward).tile_values:
            tiles = output_shape[self.time_axis] // _SHORTEST_TILE
            values = jax.core.max_dim(shares, tiles * (tile_values + shares))
        return math.prod(self.result_shape("final_carry0", output_shape)) * values

    @property
    def saved_results(self) -> Names:
        return names_of(self.cell.states, "saved")

    def residuals(self, operands: Arrays, results: Arrays) -> Arrays:
        return operands | {name: results[name] for name in self.saved_results}

    def parts(self, given: Names) -> list[Self]:
        program = self.cell.backward(self.results, given)
        if program is None:
            return []
        of_states = (f"d_{kind}{n}" for kind in ("initial_carry", "init") for n in program.adjoints)
        optional = [name for name in (*program.param_gradients, *of_states) if name in self.results]
        results = (*(stream.name for stream in program.outputs), *optional)
        return [self.running(program, results, backward=True)] if results else []

    def giving(self, used: Names) -> Self:
        saves = not {*used}.isdisjoint(self.saved_results)
        results = tuple(x for x in self.results if x in used or (saves and x in self.saved_results))
        return self.only(results)

    def only(self, results: Names) -> Self:
        return self.running(self.program.writing(results), results, backward=self.backward)

    def backward_operands(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        carried = (cotangent(f"final_carry{number}") for number in self.program.adjoints)
        read = {*self._streams, *carried}
        constants = self.program.constant_arrays()
        return (
            residuals
            | {name: jnp.expand_dims(x, self.mapped_axes) for name, x in constants.items()}
            | {name: x for name, x in cotangents.items() if name in read}
        )

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        axes = sorted([new_axis, *(axis + (axis >= new_axis) for axis in self.mapped_axes)])
        batched = super().with_batch_axis(new_axis, is_group)
        return dataclasses.replace(batched, mapped_axes=tuple(axes))
