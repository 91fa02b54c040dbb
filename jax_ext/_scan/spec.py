"""The operands and results of a cell's two kernels."""

import dataclasses
import functools
import math
import string
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_ext import _native
from jax_ext._core.checks import Shape
from jax_ext._core.roles import Kind, Role, cotangent, primal
from jax_ext._core.spec import Arrays, Names, Run, SequencePass
from jax_ext._core.tables import last_states_name
from jax_ext._scan.cell import FIRST_STATES, Cell
from jax_ext._scan.layout import Layout, Port, Stream
from jax_ext._scan.program import TICKS, Program

UNROLLED_STEPS = 2
"""Plain JAX takes so few steps without a loop, and XLA fuses them with the work around them."""
_NARROW_BYTES = 48
"""While a step reads about so much, XLA makes one native loop of a CPU's scan, which no interpreter
can match. Past that, its loop is several times slower than the kernels."""
_SLOW_SUM = 4096
"""From so many elements a step, XLA is slow to sum a parameter's gradient on a CPU."""
_OF_ANY_CELL = (
    *("rows", "has_inits", "entry_count", "time_axis", "reverse"),
    *("implementation", "mapped_axes", "maps_channels"),
)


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
    """If not, segments start from 0."""
    interval: int
    """Every how many steps the states are saved."""
    mapped_axes: tuple[int, ...] = ()
    """The batch axes that the cell's domain lacks, such as those that `vmap` has added."""
    maps_channels: bool = False
    """Whether the domain is a single channel, and stands for each."""
    is_recomputed: bool = False
    """Whether a backward pass repeats its steps. Its results cannot tell: short rows save none."""

    @classmethod
    def forward_of(cls, cell: Cell, steps: int, step_shape: Shape, **fields: Any) -> Self:
        """`step_shape` has the output's axes after time."""
        has_flags, has_inits = fields["rows"] is not None, fields["has_inits"]
        analysis = cell.forward.analysis(backward=False, has_flags=has_flags, has_inits=has_inits)
        sizes = steps, math.prod(step_shape)
        interval = analysis.interval(*(None if jax.export.is_symbolic_dim(n) else n for n in sizes))
        dtype = np.dtype(analysis.state_dtype)
        last = last_states_name(fields["entry_count"])
        results = names_of(cell.outputs, "output") + names_of(cell.states, last)
        own: dict[str, Any] = {"interval": interval, "state_dtype": dtype, "results": results}
        return cls(cell=cell, program=cell.forward, **own, **fields)

    def for_cell(self, cell: Cell, operands: Arrays, shape: Shape) -> Self:
        """The forward pass of another cell on the same domain."""
        params = [x for n, x in operands.items() if n.rstrip(string.digits) in ("param", "init")]
        own = {axis for x in params for axis, size in enumerate(x.shape[:-1]) if size != 1}
        fields = {name: getattr(self, name) for name in _OF_ANY_CELL}
        steps, step_shape = shape[self.time_axis], shape[self.time_axis + 1 :]
        return self.forward_of(cell, steps, step_shape, group_axes=tuple(sorted(own)), **fields)

    @property
    def last_states(self) -> str:
        return last_states_name(self.entry_count)

    def constants_of(self, program: Program) -> Arrays:
        """As operands of this pass, which has the axes that `vmap` added."""
        constants = program.constant_arrays().items()
        return {name: jnp.expand_dims(x, self.mapped_axes) for name, x in constants}

    def analysis(self, program: Program, *, backward: bool) -> _native.Analysis:
        has_flags = self.rows is not None
        return program.analysis(backward=backward, has_flags=has_flags, has_inits=self.has_inits)

    def running(self, program: Program, results: Names, *, backward: bool) -> Self:
        dtype = np.dtype(self.analysis(program, backward=backward).state_dtype)
        return dataclasses.replace(
            self, program=program, results=results, backward=backward, state_dtype=dtype
        )

    @functools.cached_property
    def roles(self) -> Mapping[str, Role]:
        def intervals(steps: int) -> int:
            return jax.core.max_dim(steps - 1, 0) // self.interval

        cell, param = self.cell, Role(Kind.PARAM, self.state_dtype)
        params = [*cell.params, *cell.forward.constants, *self.program.constants]
        roles = dict.fromkeys(names_of(params, "param") + names_of(cell.states, "init"), param)
        for port in cell.states:
            carries = port.names("initial_carry") + port.names("final_carry")
            roles |= dict.fromkeys(carries, Role(Kind.ROWS, port.dtype))
            roles |= dict.fromkeys(port.names("saved"), Role(Kind.ROWS, port.dtype, 1, intervals))
            table = Role(Kind.ROWS, port.dtype, slots=lambda _: self.entry_count or 0)
            roles |= dict.fromkeys(port.names("starts") + port.names("ends"), table)
        dtypes = {"flags": np.uint8, "entries": np.int32, TICKS: np.bool_}
        others = (Stream(name, np.dtype(dtype)) for name, dtype in dtypes.items())
        for x in (*cell.forward.inputs, *cell.forward.outputs, *others):
            roles[x.name] = Role(Kind.STEPS, x.dtype, x.blocks * x.interleaved)
        return roles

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

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for each row's share of the parameter gradients, or for a GPU to split time."""
        values = sums = sum(map(self.is_param_gradient, self.results))
        streams = (*self.program.inputs, *self.program.outputs)
        data_bytes = max(x.dtype.itemsize for x in streams)
        if self.backward:  # Its tiles are short, and each has a share in every sum.
            data_bytes = sum(x.dtype.itemsize * x.blocks * x.interleaved for x in streams)
        analysis = self.analysis(self.program, backward=self.backward)
        if rate := analysis.scratch_rate(sums, data_bytes):
            values = jax.core.max_dim(sums, rate[0] * (output_shape[self.time_axis] // rate[1]))
        return math.prod(self.result_shape("final_carry0", output_shape)) * values

    def is_faster_in_plain_jax(self, operands: Mapping[str, Any], on_one_cpu: bool) -> bool:
        if not on_one_cpu or "flags" in operands:
            # Reading the states from the outputs, a backward pass is free to choose for itself.
            recalls = self.backward and self.cell.recalled
            return self.has_at_most(1 if recalls else UNROLLED_STEPS, operands)
        primals = {name: x for name, x in operands.items() if name == primal(name)}
        elements = math.prod(self.result_shape("final_carry0", self.output_shape(primals)))
        has_gradient = self.backward or self.is_recomputed
        if self.has_at_most(UNROLLED_STEPS, operands):
            return not (has_gradient and self.cell.params and elements >= _SLOW_SUM)
        if any(self.role(name).dtype == jnp.bfloat16 for name in (*operands, *self.results)):
            return False  # XLA's loop would convert whole arrays at every step.
        values = len(self.saved) + sum(stream.value_count for stream in self.cell.forward.inputs)
        values = values if has_gradient else min(values, 3)
        return elements * values * self.state_dtype.itemsize <= _NARROW_BYTES

    @property
    def saved(self) -> Names:
        return names_of(self.cell.states, "saved")

    def saving(self, operands: Names) -> tuple[Self, Names]:
        cell = self.cell
        needed = names_of(cell.recalled, "output") or self.saved
        unread = names_of(cell.unread_inputs, "input")
        results = tuple(dict.fromkeys(self.results + needed))
        saving = dataclasses.replace(self, program=cell.forward, is_recomputed=not cell.recalled)
        return saving.only(results), tuple(name for name in operands if name not in unread) + needed

    def pulled_back(self, kept: Arrays, cotangents: Arrays, run: Run) -> Arrays:
        program = self.cell.backward(self.results, cotangents)
        if program is None:
            return {}
        of_states = (f"d_{kind}{n}" for kind in FIRST_STATES for n in program.adjoints)
        optional = [name for name in (*program.param_gradients, *of_states) if name in self.results]
        if not (results := (*(stream.name for stream in program.outputs), *optional)):
            return {}
        read = {x.name for x in program.inputs}
        read |= {cotangent(f"{self.last_states}{number}") for number in program.adjoints}
        operands = kept | self.constants_of(program)
        operands |= {name: x for name, x in cotangents.items() if name in read}
        return run(self.running(program, results, backward=True), operands)

    def giving(self, used: Names) -> Self:
        saves = not {*used}.isdisjoint(self.saved)
        return self.only(tuple(x for x in self.results if x in used or (saves and x in self.saved)))

    def only(self, results: Names) -> Self:
        return self.running(self.program.writing(results), results, backward=self.backward)

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        axes = sorted([new_axis, *(axis + (axis >= new_axis) for axis in self.mapped_axes)])
        batched = super().with_batch_axis(new_axis, is_group)
        return dataclasses.replace(batched, mapped_axes=tuple(axes))
