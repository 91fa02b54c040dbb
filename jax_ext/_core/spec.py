"""What a family of ops says about its forward and backward passes."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._core.checks import Implementation, Shape
from jax_ext._sharding.time_shards import TimeShards

Arrays = dict[str, Array]
"""A pass's operands or results, by the names in docs/ffi.md. All have the output's rank."""
Names = tuple[str, ...]
Run = Callable[["Pass", Arrays], Arrays]
"""From a pass's operands to its results."""


def cotangent(name: str) -> str:
    return f"d_{name}"


def tangent(name: str) -> str:
    return f"tangent_{name}"


def flat(run: Run, *values: Array, spec: "Pass", names: Names) -> list[Array]:
    results = run(spec, dict(zip(names, values, strict=True)))
    return [results[name] for name in spec.results]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass(abc.ABC):
    """The static half of a forward or backward call."""

    family: ClassVar[str]
    version: ClassVar[int] = 1
    """Both as in the names of the FFI targets."""
    saves_only_operands: ClassVar[bool] = False
    """If so, the forward pass's JVP can be transposed into the backward kernel."""

    state_dtype: np.dtype
    results: Names
    implementation: Implementation
    backward: bool = False
    linearised: bool = False
    """Whether the operands include tangents, and the results are the forward pass's tangents."""
    group_axes: tuple[int, ...] = ()
    """The batch axes that parameter gradients keep. They are summed over the others."""

    @property
    @abc.abstractmethod
    def large_operands(self) -> Names:
        """The operands that can be as large as the output, so that `vmap` should not move them."""

    @property
    @abc.abstractmethod
    def params(self) -> Names:
        """The operands whose gradients the kernels sum over steps and rows."""

    def is_param_gradient(self, result: str) -> bool:
        return result in map(cotangent, self.params)

    @property
    def attributes(self) -> dict[str, Any]:
        """The FFI call's attributes, but for the names of its buffers."""
        return {"state_dtype": self.state_dtype.name}

    @abc.abstractmethod
    def output_shape(self, operands: Mapping[str, Any]) -> Shape: ...

    @abc.abstractmethod
    def axes_of(self, name: str, rank: int) -> set[int]:
        """The axes on which a result follows the output, or an operand that does not broadcast."""

    def cuttable_axes(self, rank: int) -> set[int]:
        """The output's axes along which devices can share the work."""
        return set(range(rank))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        axes = self.axes_of(result, len(output_shape))
        return tuple(size if axis in axes else 1 for axis, size in enumerate(output_shape))

    @abc.abstractmethod
    def result_dtype(self, result: str) -> np.dtype: ...

    def as_results(self, computed: Arrays) -> Arrays:
        """Those that the pass asks for, in their dtypes."""
        return {name: computed[name].astype(self.result_dtype(name)) for name in self.results}

    def for_kernels(self, operands: Arrays) -> Arrays:
        """Expands any operand that broadcasts in a way that the FFI format does not allow."""
        return operands

    @abc.abstractmethod
    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """In values of the state's dtype. It follows from shapes alone, to serve any device."""

    @abc.abstractmethod
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        """The pass without kernels: for `"xla"`, for other platforms and for higher derivatives."""

    def moving_operands(self, operands: Arrays) -> Arrays:
        """Those whose gradients a backward pass wants, each expanded to its gradient's shape."""
        shape = self.output_shape(operands)
        return {
            name: jnp.broadcast_to(operand, self.result_shape(cotangent(name), shape))
            for name, operand in operands.items()
            if cotangent(name) in self.results
        }

    @property
    def saved_results(self) -> Names:
        """The results that a forward pass adds when a backward pass will follow."""
        return ()

    def gradients(self, perturbed: Names) -> Names:
        """The operands whose gradients a backward pass computes, if these are asked for."""
        return perturbed

    @abc.abstractmethod
    def residuals(self, operands: Arrays, results: Arrays) -> Arrays:
        """What a backward pass may need of the forward one."""

    def backward_operands(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        """`cotangents` lacks those that are known to be zero, but has at least one."""
        return residuals | cotangents

    def known_gradients(self, residuals: Arrays, cotangents: Arrays) -> Arrays | None:
        """A backward pass's results, where they need no kernel."""
        return None

    def parts(self, given: Names) -> list[Self]:
        """The calls that give a backward pass's results from these cotangents. Any others are 0."""
        return [self]

    def giving(self, used: Names) -> Self:
        """The pass without any other results that it can leave out."""
        return self

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        axes = [axis + (axis >= new_axis) for axis in self.group_axes] + [new_axis] * is_group
        return dataclasses.replace(self, group_axes=tuple(sorted(axes)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequencePass(Pass):
    """A pass along time, with channels on the last axis."""

    time_axis: int
    reverse: bool

    @property
    def attributes(self) -> dict[str, Any]:
        return super().attributes | {"time_axis": np.int64(self.time_axis), "reverse": self.reverse}

    @abc.abstractmethod
    def on_time_shard(self, operands: Arrays, shards: TimeShards) -> Arrays:
        """The pass on one device's steps. Results without steps are then summed over devices."""

    def with_batch_axis(self, new_axis: int, is_group: bool) -> Self:
        time_axis = self.time_axis + (self.time_axis >= new_axis)
        return dataclasses.replace(super().with_batch_axis(new_axis, is_group), time_axis=time_axis)
