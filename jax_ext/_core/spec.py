"""What a family of ops says about its forward and backward passes."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import complex_if_any
from jax_ext._core.roles import Kind, Role, cotangent, primal
from jax_ext._sharding.time_shards import TimeShards

Arrays = dict[str, Array]
"""A pass's operands or results, by the names in docs/ffi.md. All have the output's rank."""
Names = tuple[str, ...]
Run = Callable[["Pass", Arrays], Arrays]
"""From a pass's operands to its results."""
Pairing = Callable[[Arrays, Arrays, Names], tuple[Arrays, Arrays]]
"""From a forward pass's operands and their tangents, to its results and the named ones' tangents.

Only its pull-back is used. See second_derivative.py.
"""


def flat(run: Run, *values: Array, spec: "Pass", names: Names) -> list[Array]:
    results = run(spec, dict(zip(names, values, strict=True)))
    return [results[name] for name in spec.results]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass(abc.ABC):
    """The static half of a forward or backward call."""

    family: ClassVar[str]
    version: ClassVar[int] = 1
    """Both as in the names of the FFI targets."""

    state_dtype: np.dtype
    results: Names
    implementation: Implementation
    backward: bool = False
    group_axes: tuple[int, ...] = ()
    """The batch axes that parameter gradients keep. They are summed over the others."""

    @property
    @abc.abstractmethod
    def roles(self) -> Mapping[str, Role]:
        """Of all that the forward pass can take or give."""

    @property
    def attributes(self) -> dict[str, Any]:
        """The FFI call's attributes, but for the names of its buffers."""
        return {"state_dtype": self.state_dtype.name}

    @abc.abstractmethod
    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """In values of the state's dtype. It follows from shapes alone, to serve any device."""

    def for_kernels(self, operands: Arrays) -> Arrays:
        """Expands any operand that broadcasts in a way that the FFI format does not allow."""
        return operands

    @abc.abstractmethod
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        """The pass without kernels: for `"xla"`, for other platforms, and for some derivatives."""

    def is_faster_in_plain_jax(self, operands: Mapping[str, Any], on_one_cpu: bool) -> bool:
        """Where states are recomputed, both passes must agree, or they might not be the same."""
        return False

    @property
    def saved(self) -> Names:
        """The results that only a backward pass reads. They have no tangents."""
        return ()

    @abc.abstractmethod
    def saving(self, operands: Names) -> tuple[Self, Names]:
        """The forward pass when a backward one follows, and the arrays that are kept for that."""

    @abc.abstractmethod
    def pulled_back(self, kept: Arrays, cotangents: Arrays, run: Run) -> Arrays:
        """This backward pass's results, but for any that are known to be zero.

        `cotangents` likewise lacks those that are known to be zero, but has at least one.
        """

    def pushed_forward(self, kept: Arrays, given: Arrays, results: Names, run: Run) -> Arrays:
        """From `given` tangents to those of the forward `results`, but for any known to be zero."""
        forward = dataclasses.replace(self, backward=False, results=results)
        return forward.plain_jvp(kept, given)[1]

    def pairing(self, moving: Names, run: Run) -> Pairing | None:
        """What puts this backward pass's derivative on the kernels, if anything does."""
        return None

    def giving(self, used: Names) -> Self:
        """The pass without any other results that it can leave out."""
        return self

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        axes = [axis + (axis >= new_axis) for axis in self.group_axes] + [new_axis] * is_group
        return dataclasses.replace(self, group_axes=tuple(sorted(axes)))

    # The rest follows from the roles.

    def role(self, name: str) -> Role:
        return self.roles[primal(name)]

    def is_param_gradient(self, name: str) -> bool:
        return name == cotangent(primal(name)) and self.role(name).kind is Kind.PARAM

    def with_steps(self, arrays: Mapping[str, Any]) -> Arrays:
        return {name: x for name, x in arrays.items() if self.role(name).kind is Kind.STEPS}

    def axes_of(self, name: str, rank: int) -> set[int]:
        """The axes on which a result follows the output, or an operand that does not broadcast."""
        if self.is_param_gradient(name):
            return {*self.group_axes, rank - 1}
        return set(range(rank if self.role(name).shared is None else rank - 1))

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        def spanned(name: str, shape: Shape) -> Shape:
            axes, channels = self.axes_of(name, len(shape)), shape[-1] // self.role(name).blocks
            leading = (size if axis in axes else 1 for axis, size in enumerate(shape[:-1]))
            return (*leading, channels if shape[-1] != 1 and len(shape) - 1 in axes else 1)

        return lax.broadcast_shapes(*(spanned(name, x.shape) for name, x in operands.items()))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        axes = self.axes_of(result, len(output_shape))
        *leading, channels = (n if axis in axes else 1 for axis, n in enumerate(output_shape))
        return (*leading, self.role(result).shared or channels * self.role(result).blocks)

    def as_results(self, computed: Arrays) -> Arrays:
        """Those that the pass asks for, in their dtypes."""
        return {name: computed[name].astype(self.role(name).dtype) for name in self.results}

    def summed_to(self, operand: Any, gradient: Array) -> Array:
        """Sums an operand's gradient over the axes along which the operand broadcasts."""
        axes = tuple(axis for axis, n in enumerate(operand.shape) if n != gradient.shape[axis])
        if axes:
            dtype = complex_if_any(self.state_dtype, gradient.dtype)
            gradient = gradient.astype(dtype).sum(axes, keepdims=True)
        return gradient.astype(operand.dtype)

    def plain_jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        starts = {name: operands[name] for name in tangents}
        return jax.jvp(lambda moved: self.in_plain_jax(operands | moved), [starts], [tangents])

    def moving_operands(self, operands: Arrays) -> Arrays:
        """Those whose gradients a backward pass wants, each expanded to its gradient's shape."""
        shape = self.output_shape(operands)
        return {
            name: jnp.broadcast_to(operand, self.result_shape(cotangent(name), shape))
            for name, operand in operands.items()
            if cotangent(name) in self.results
        }

    def derived_from(self, forward: Callable[[Arrays], Arrays], operands: Arrays) -> Arrays:
        """A backward pass's results, as JAX derives them from the forward one."""
        given = {primal(name): x for name, x in operands.items() if name != primal(name)}
        primals = {name: x for name, x in operands.items() if name == primal(name)}

        def seeded(moved: Arrays) -> Arrays:
            results = forward(primals | moved)
            return {name: results[name] for name in given}

        results, pull_back = jax.vjp(seeded, self.moving_operands(operands))
        (gradients,) = pull_back(
            {n: jnp.broadcast_to(x, results[n].shape) for n, x in given.items()}
        )
        return {cotangent(name): gradient for name, gradient in gradients.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequencePass(Pass):
    """A pass along time, with channels on the last axis."""

    time_axis: int
    reverse: bool
    entry_count: int | None = None
    """How many entries a row has in each of the pass's tables, if it has any."""

    @property
    def attributes(self) -> dict[str, Any]:
        return super().attributes | {"time_axis": np.int64(self.time_axis), "reverse": self.reverse}

    @abc.abstractmethod
    def on_time_shard(self, operands: Arrays, shards: TimeShards) -> Arrays:
        """The pass on one device's steps. Results without steps are then summed over devices."""

    def has_at_most(self, steps: int, operands: Mapping[str, Any]) -> bool:
        """Whether rows have so few steps, and no flags, which cost plain JAX further kernels."""
        return "flags" not in operands and self.output_shape(operands)[self.time_axis] <= steps

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        time_axis = self.time_axis + (self.time_axis >= new_axis)
        return dataclasses.replace(super().with_batch_axis(new_axis, is_group), time_axis=time_axis)

    def axes_of(self, name: str, rank: int) -> set[int]:
        has_steps = self.role(name).kind is Kind.STEPS
        return super().axes_of(name, rank) - (set() if has_steps else {self.time_axis})

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        shape, role = list(super().result_shape(result, output_shape)), self.role(result)
        if role.kind is not Kind.STEPS:
            shape[self.time_axis] = role.slots(output_shape[self.time_axis])
        return tuple(shape)
