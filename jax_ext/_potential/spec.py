"""The operands and results of the potential's passes."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jax_ext import _native
from jax_ext._core.checks import Shape
from jax_ext._core.roles import Kind, Role
from jax_ext._core.spec import Arrays, Names, Pass, Run

_PARAMS = ("weight", "mu", "sigma")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PotentialSpec(Pass):
    family = "potential"

    data_dtype: np.dtype
    components: int

    @functools.cached_property
    def roles(self) -> Mapping[str, Role]:
        data = dict.fromkeys(("x", "f", "f_prime"), Role(Kind.STEPS, self.data_dtype))
        return data | dict.fromkeys(_PARAMS, Role(Kind.PARAM, self.state_dtype, self.components))

    def for_kernels(self, operands: Arrays) -> Arrays:
        """The kernels broadcast only whole mixtures. Beside the arithmetic, copies are cheap."""
        shape = self.output_shape(operands)
        mixtures = lax.broadcast_shapes(*(operands[name].shape[:-1] for name in _PARAMS))
        if self._has_param_gradients:
            mixtures = self.result_shape("d_weight", shape)[:-1]
        return {
            name: jnp.broadcast_to(x, (*mixtures, x.shape[-1]) if name in _PARAMS else shape)
            for name, x in operands.items()
        }

    def scratch_size(self, operands: Mapping[str, Any], output_shape: Shape) -> int:
        """Room for a GPU's bins and tables, and its warps' shares of the parameter gradients."""
        lead = operands["weight"].shape[:-1]
        size, mixtures = math.prod(output_shape), math.prod(lead)
        positions = math.prod(n for n, own in zip(output_shape, lead, strict=False) if own == 1)
        room = _native.PotentialRoom(self.components, self._has_param_gradients)
        has_table = min_dim(positions // room.least_table_positions, 1)
        table = min_dim(positions // room.positions_per_table_value, has_table * room.table)
        bins = min_dim(mixtures * room.bins, size // room.elements_per_bin_value)
        prepared = mixtures * (room.prepared + table) + bins
        if not self._has_param_gradients:
            return prepared
        # As many shares as can have work, up to x's size or 8 MB.
        shares = min_dim(size // room.elements_per_share, room.most_shares)
        further_shares = min_dim(shares * room.share, max_dim(size, 2**21))
        return prepared + mixtures * room.share + further_shares

    def saving(self, operands: Names) -> tuple[Self, Names]:
        return self, (*operands, "f_prime")

    def pulled_back(self, kept: Arrays, cotangents: Arrays, run: Run) -> Arrays:
        if self.results == ("d_x",) and "d_f_prime" not in cotangents:
            # A score is just f'. Differentiating it again then reaches the backward kernel.
            return {"d_x": cotangents["d_f"] * kept["f_prime"]}
        return run(self, _operands(kept) | cotangents)

    def pushed_forward(self, kept: Arrays, given: Arrays, results: Names, run: Run) -> Arrays:
        return super().pushed_forward(_operands(kept), given, results, run)

    @property
    def _has_param_gradients(self) -> bool:
        return any(map(self.is_param_gradient, self.results))


def _operands(kept: Arrays) -> Arrays:
    return {name: x for name, x in kept.items() if name != "f_prime"}
