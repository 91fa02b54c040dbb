"""The operands and results of the potential's passes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jax_ext._core.checks import Shape
from jax_ext._core.spec import Arrays, Names, Pass

MAX_COMPONENTS = 4096  # as in rust/core/src/potential.rs


@dataclasses.dataclass(frozen=True, kw_only=True)
class PotentialSpec(Pass):
    family = "potential"
    saves_only_operands = True

    data_dtype: np.dtype
    components: int

    @property
    def large_operands(self) -> Names:
        return ("x", "d_f", "d_f_prime")

    @property
    def params(self) -> Names:
        return ("weight", "mu", "sigma")

    def output_shape(self, operands: Mapping[str, Any]) -> Shape:
        return (*lax.broadcast_shapes(*(operand.shape[:-1] for operand in operands.values())), 1)

    def axes_of(self, name: str, rank: int) -> set[int]:
        return set(self.group_axes if self.is_param_gradient(name) else range(rank))

    def result_shape(self, result: str, output_shape: Shape) -> Shape:
        *leading, _ = super().result_shape(result, output_shape)
        return (*leading, self.components if self.is_param_gradient(result) else 1)

    def result_dtype(self, result: str) -> np.dtype:
        return self.state_dtype if self.is_param_gradient(result) else self.data_dtype

    def for_kernels(self, operands: Arrays) -> Arrays:
        """The kernels broadcast only whole mixtures. Beside the arithmetic, copies are cheap."""
        shape = self.output_shape(operands)
        mixtures = lax.broadcast_shapes(*(operands[name].shape[:-1] for name in self.params))
        if self._has_param_gradients:
            mixtures = self.result_shape("d_weight", shape)[:-1]
        return {
            name: jnp.broadcast_to(x, (*mixtures, x.shape[-1]) if name in self.params else shape)
            for name, x in operands.items()
        }

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for a GPU's tables, and for its warps' shares of the parameter gradients."""
        size, mixtures = math.prod(output_shape), math.prod(operands["weight"].shape[:-1])
        tables = mixtures * (4 * self.components + 12) + min_dim(512 * mixtures, size // 2)
        if not self._has_param_gradients:
            return tables
        share = 3 * self.components
        # A share for each warp that has work, up to what a GPU holds, and to x's size or 8 MB.
        spare = min_dim(share * min_dim(size // 32, 4608), max_dim(size, 2**21))
        return tables + mixtures * share + spare

    def residuals(self, operands: Arrays, results: Arrays) -> Arrays:
        return operands | {"f_prime": results["f_prime"]}

    def backward_operands(self, residuals: Arrays, cotangents: Arrays) -> Arrays:
        return {name: x for name, x in residuals.items() if name != "f_prime"} | cotangents

    def known_gradients(self, residuals: Arrays, cotangents: Arrays) -> Arrays | None:
        """A score is just f'. Differentiating it again then reaches the backward kernel."""
        if self.results == ("d_x",) and "f_prime" in residuals and "d_f_prime" not in cotangents:
            return {"d_x": cotangents["d_f"] * residuals["f_prime"]}
        return None

    @property
    def _has_param_gradients(self) -> bool:
        return any(map(self.is_param_gradient, self.results))
