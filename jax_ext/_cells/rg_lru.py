"""The real-gated linear recurrent unit of Griffin and RecurrentGemma (De et al., 2024)."""

import dataclasses
import functools
from typing import Literal, NamedTuple, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ext._cells.driver.cell import Cell, Step, is_fresh
from jax_ext._cells.driver.op import run_recurrence
from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._core.spec import Arrays
from jax_ext._sequence.options import CommonOptions, Sequences
from jax_ext._sharding.operands import sharded_like

RATE_SCALE = 8
_STEEPEST_ROOT = 1000
_LEAST_ROOT = 0.5 / _STEEPEST_ROOT
"""Below it, the square root's derivative is capped."""


class RGLRUCarry(NamedTuple):
    """The carry of `rg_lru`, for which a step from nothing differs from one from a zero state.

    Example:
        >>> RGLRUCarry(jnp.zeros((2, 4)), jnp.array([True, False])).started.tolist()
        [True, False]
    """

    state: Array
    """`[..., D]`."""
    started: Array
    """Bools `[...]`. Where false, the row has met no step, and its next starts from nothing."""


jax.export.register_namedtuple_serialization(RGLRUCarry, serialized_name="jax_ext.RGLRUCarry")


def _root(square: Array) -> Array:
    # A `custom_jvp` would not do: `lax.scan` drops its rule from second derivatives.
    fixed, is_steep = lax.stop_gradient(square), square < _LEAST_ROOT**2
    capped = jnp.sqrt(fixed) + _STEEPEST_ROOT * (square - fixed)
    return jnp.where(is_steep, capped, jnp.sqrt(jnp.where(is_steep, 1, square)))


@dataclasses.dataclass(frozen=True)
class RGLRUCell(Cell):
    inputs = ("x", "gates")
    params = ("rate",)
    is_affine = True
    tells_fresh_steps = True

    @property
    def name(self) -> str:
        return "rg_lru"

    def blocks(self, operand: str) -> int:
        return 2 if operand == "gates" else 1

    def prepared(self, operands: Arrays, dtype: np.dtype) -> Arrays:
        rate = RATE_SCALE * jax.nn.softplus(operands["a_param"].astype(dtype))
        return {name: operands[name] for name in self.inputs} | {"rate": rate}

    def _gates(self, step: Step) -> tuple[Array, Array, Array, Array]:
        """`σ(r)`, `σ(i)`, `a` and the input's scale."""
        r, i = jnp.split(jax.nn.sigmoid(step["gates"]), 2, axis=-1)
        log_a = -step["rate"] * r
        return r, i, jnp.exp(log_a), jnp.where(is_fresh(step), 1, _root(-jnp.expm1(2 * log_a)))

    def advance(self, step: Step, previous: Array) -> tuple[Array, Array]:
        _, i, a, scale = self._gates(step)
        state = a * previous + scale * i * step["x"]
        return state, state

    def pull_back(
        self, step: Step, previous: Array, state: Array, d_state: Array, d_output: Array
    ) -> tuple[Array, Step]:
        r, i, a, scale = self._gates(step)
        d_state = d_state + d_output
        through_root = a * i * step["x"] / jnp.maximum(scale, _LEAST_ROOT)
        through_scale = jnp.where(is_fresh(step), 0, through_root)
        d_x, d_rate = scale * i * d_state, r * a * (through_scale - previous) * d_state
        d_r, d_i = step["rate"] * (1 - r) * d_rate, (1 - i) * step["x"] * d_x
        d_gates = jnp.concatenate([d_r, d_i], axis=-1)
        return a * d_state, {"x": d_x, "gates": d_gates, "rate": d_rate}


class _Options(CommonOptions, total=False):
    initial_carry: RGLRUCarry | ArrayLike | None


@overload
def rg_lru(
    x: ArrayLike,
    gates: ArrayLike,
    a_param: ArrayLike,
    *,
    return_carry: Literal[False] = False,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def rg_lru(
    x: ArrayLike,
    gates: ArrayLike,
    a_param: ArrayLike,
    *,
    return_carry: Literal[True],
    **options: Unpack[_Options],
) -> tuple[RGLRUCarry, Array]: ...
@overload
def rg_lru(
    x: ArrayLike,
    gates: ArrayLike,
    a_param: ArrayLike,
    *,
    return_carry: bool,
    **options: Unpack[_Options],
) -> Array | tuple[RGLRUCarry, Array]: ...
def rg_lru(
    x: ArrayLike,
    gates: ArrayLike,
    a_param: ArrayLike,
    *,
    initial_carry: RGLRUCarry | ArrayLike | None = None,
    reset_carry: ArrayLike | None = None,
    return_carry: bool = False,
    seq_lengths: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    reverse: bool = False,
    time_major: bool = False,
    implementation: Implementation = None,
) -> Array | tuple[RGLRUCarry, Array]:
    """Runs `h' = a·h + sqrt(1 - a²)·σ(i)·x` along time, with `a = exp(-8·σ(r)·softplus(a_param))`.

    The keywords are the sequence options of `jax_ext.indrnn`. As in RecurrentGemma, the square
    root's derivative is capped at 1000, and a step that starts from nothing has 1 in place of the
    root.

    Args:
        x: The inputs, `[..., T, D]`.
        gates: The gates' logits, `[..., T, 2·D]`, with the blocks r and i side by side.
        a_param: `[D]`. The lower it is, the longer a channel remembers.
        initial_carry: An `RGLRUCarry`. A bare array, such as a learned state, has started.

    Returns:
        Each step's state, with the shape of `x` and the promoted dtype of `x` and `gates`. With
        `return_carry`, `(carry, outputs)`, where the carry is an `RGLRUCarry`.

    Example:
        >>> rg_lru(jnp.full((3, 1), 4.0), jnp.zeros((3, 2)), a_param=[-200.0])[:, 0].tolist()
        [2.0, 2.0, 2.0]
    """
    x, gates = checks.real_array("x", x), checks.real_array("gates", gates)
    a_param = checks.real_array("a_param", a_param)
    state, has_started = _parts(initial_carry)
    sequences = Sequences.checked(
        "x",
        x.shape,
        initial_carry=state,
        has_started=has_started,
        reset_carry=reset_carry,
        seq_lengths=seq_lengths,
        segment_ids=segment_ids,
        reverse=reverse,
        time_major=time_major,
    )
    checks.shape("gates", gates, (*x.shape[:-1], 2 * x.shape[-1]), "that of x, with 2·D channels")
    checks.shape("a_param", a_param, x.shape[-1:], "the channels of x")
    operands = {"x": x, "gates": gates, "a_param": a_param}
    results = run_recurrence(RGLRUCell(), operands, sequences, return_carry, implementation)
    if not isinstance(results, tuple):
        return results
    return RGLRUCarry(results[0], _ends_started(results[0], sequences)), results[1]


def _parts(carry: RGLRUCarry | ArrayLike | None) -> tuple[ArrayLike | None, Array | None]:
    if isinstance(carry, RGLRUCarry):
        return carry
    # What indexing, or a checkpoint without a target, may leave of one.
    if any(getattr(leaf, "dtype", None) == "bool" for leaf in jax.tree.leaves(carry)):
        raise TypeError(
            "initial_carry must be an RGLRUCarry or a state, got bools outside an RGLRUCarry: "
            f"{carry!r:.80}"
        )
    return carry, None


@functools.partial(jax.jit, keep_unused=True)  # The state says which devices to run on.
def _ends_started(state: Array, sequences: Sequences) -> Array:
    return sharded_like(state, list(range(state.ndim - 1)), Sequences.ends_started, sequences)
