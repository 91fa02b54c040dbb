"""`flax.nnx.RNN`, on `jax_ext.scan`."""

import math
from typing import Any

import jax
from flax import nnx
from jax import Array

from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._scan.api import scan
from jax_ext._sequence.options import Sequences
from jax_ext.nnx._noise import Noise
from jax_ext.nnx._recurrent import RecurrentLayer


class RNN(RecurrentLayer):
    """Runs a Flax cell whose way from one carry to the next is element-wise, as one fused scan.

    It stands in the place of `flax.nnx.RNN`, with the same state, and its call also takes
    `segment_ids`, `num_segments` and `reset_carry`. The outputs of padded steps are 0.

    Args:
        cell: Has `__call__(carry, x)`, `initialize_carry(input_shape, rngs)` and
            `num_feature_axes`. A step must not change its variables.
        broadcast_rngs: A filter for the cell's random streams that give every step of a call the
            same keys, as variational dropout needs. No other stream may be drawn from.
        rngs: Whose `carry` stream goes to `initialize_carry`. `True` stands for a fixed seed.
        implementation: As for `jax_ext.scan`. With `"xla"` any cell runs, such as an LSTM.

    The other arguments are Flax's.

    Example:
        >>> import jax.numpy as jnp
        >>> from flax import nnx
        >>> import jax_ext.nnx
        >>> class Leaky(nnx.RNNCellBase):
        ...     num_feature_axes = 1
        ...
        ...     def __init__(self, rngs):
        ...         self.linear = nnx.Linear(3, 8, rngs=rngs)
        ...
        ...     def initialize_carry(self, input_shape, rngs=None):
        ...         return jnp.zeros((*input_shape[:-1], 8))
        ...
        ...     def __call__(self, h, x):
        ...         h = jnp.tanh(0.9 * h + self.linear(x))
        ...         return h, h
        >>> jax_ext.nnx.RNN(Leaky(nnx.Rngs(0)))(jnp.ones((2, 50, 3))).shape
        (2, 50, 8)
    """

    def __init__(
        self,
        cell: Any,
        *,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        unroll: int = 1,
        broadcast_rngs: nnx.filterlib.Filter = None,
        rngs: nnx.Rngs | bool = True,
        implementation: Implementation = None,
    ) -> None:
        super().__init__(
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            implementation=implementation,
        )
        checks.size("cell.num_feature_axes", cell.num_feature_axes)
        self.cell, self.unroll, self.broadcast_rngs = cell, unroll, broadcast_rngs
        if isinstance(rngs, nnx.Rngs):
            self.rngs = nnx.data(rngs.carry.fork())
        else:
            self.rngs = nnx.data(
                nnx.RngStream(0, tag="carry") if checks.flag("rngs", rngs) else None
            )

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Any:
        if isinstance(rngs, nnx.Rngs):
            rngs = rngs.carry.fork() if "carry" in rngs or "default" in rngs else None
        return self.cell.initialize_carry(input_shape, self.rngs if rngs is None else rngs)

    def _sequence_shape(self, inputs: Array) -> Shape:
        count = self.cell.num_feature_axes
        if inputs.ndim <= count:
            raise ValueError(f"inputs must have time and {count} feature axes, got {inputs.shape}")
        leading = inputs.ndim - count
        return (*inputs.shape[:leading], math.prod(inputs.shape[leading:]))

    def _feature_axes(self, x: Array) -> int:
        if x.ndim < (count := self.cell.num_feature_axes):
            raise ValueError(f"x must have {count} feature axes, got shape {x.shape}")
        return count

    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Any, Array]:
        step_shape = (*sequences.batch, *inputs.shape[len(sequences.shape) - 1 :])
        init = options["initial_carry"]
        if init is None:
            init = self.initialize_carry(step_shape, noise.rngs)
        elif options["segment_ids"] is not None or options["reset_carry"] is not None:
            # A call with a carry leaves the streams alone, so a loop may close over the layer.
            init = nnx.clone(self).initialize_carry(step_shape, noise.rngs)
        with nnx.split_rngs(self.cell, splits=1, only=self.broadcast_rngs, squeeze=True):
            graph, state = nnx.split(self.cell)
            state = jax.tree.map(lambda value: value, state)  # a copy, which keeps these keys
        fixed = nnx.Not(nnx.All(nnx.RngState, self.broadcast_rngs))

        def step(carry: Any, x: Array) -> tuple[Any, Any]:
            cell = nnx.merge(graph, state, copy=True)
            if noise.deterministic is not None:
                cell.set_attributes(deterministic=noise.deterministic, raise_if_not_found=False)
            before = _values(cell, fixed)
            results = cell(carry, x.reshape(step_shape))
            if changed := [n for n, x in _values(cell, fixed).items() if x is not before.get(n)]:
                raise ValueError(
                    f"a step must leave the cell's variables alone, but changes cell{changed[0]}. "
                    "Draw from a stream in broadcast_rngs, or apply dropout outside the RNN"
                )
            return results

        options |= {"unroll": self.unroll, "implementation": self.implementation}
        return scan(step, init, inputs.reshape(sequences.shape), **options)


def _values(cell: nnx.Module, chosen: nnx.filterlib.Filter) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(cell, chosen)))
    return {jax.tree_util.keystr(path): value for path, value in leaves}
