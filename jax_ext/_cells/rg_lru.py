"""The real-gated linear recurrent unit of Griffin and RecurrentGemma (De et al., 2024)."""

import functools
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._core.spec import Arrays
from jax_ext._sequence.entries import Entries
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.signature import SequenceOptions, sequence_op
from jax_ext._sharding.operands import sharded_like

RATE_SCALE = 8
_LEAST_ROOT = 0.5 / 1000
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


@jax.custom_jvp
def _decay(log_a: Array) -> tuple[Array, Array]:
    """`a`, and `sqrt(1 - a²)`."""
    a = jnp.exp(log_a)
    square = -jnp.expm1(log_a) * (1 + a)
    # `lax.scan` drops the rule from second derivatives, so this must not be steep at 0 either.
    return a, jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


@_decay.defjvp
def _decay_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    a, root = _decay(*primals)
    return (a, root), (a * tangents[0], -a * a / jnp.maximum(root, _LEAST_ROOT) * tangents[0])


def _step(
    h: Array, x: Array, gates: Array, rate: Array, is_fresh: Array | None = None
) -> tuple[Array, Array]:
    r, i = jnp.split(jax.nn.sigmoid(gates), 2, -1)
    a, scale = _decay(-rate * r)
    h = a * h + (scale if is_fresh is None else jnp.where(is_fresh, 1, scale)) * i * x
    return h, h


def _prepare(operands: Arrays, sequences: Sequences, dtype: np.dtype) -> Arrays:
    own = {"rate": RATE_SCALE * jax.nn.softplus(operands["a_param"].astype(dtype))}
    if sequences.num_segments is not None:
        own["is_fresh"] = Entries.of(sequences).fresh_steps()
    elif (is_fresh := sequences.fresh_steps()) is not None:
        own["is_fresh"] = is_fresh
    return {name: operands[name] for name in _CELL.data} | own


_CELL = Recurrence(_step, data=("x", "gates"), blocks=(("gates", 2),), prepare=_prepare)


@sequence_op
def rg_lru(
    x: ArrayLike,
    gates: ArrayLike,
    a_param: ArrayLike,
    **options: Unpack[SequenceOptions[RGLRUCarry]],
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
    state, started = _parts(options["initial_carry"])
    sequences = _CELL.sequences("x", x.shape, options, initial_carry=state, has_started=started)
    checks.shape("gates", gates, (*x.shape[:-1], 2 * x.shape[-1]), "that of x, with 2·D channels")
    checks.shape("a_param", a_param, x.shape[-1:], "the channels of x")
    results = _CELL.run({"x": x, "gates": gates, "a_param": a_param}, sequences, options)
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
    def started(sequences: Sequences) -> Array:
        has_entries = sequences.num_segments is not None
        own = Entries.of(sequences).has_steps if has_entries else sequences.has_steps()
        return sequences.started(own)

    return sharded_like(state, list(range(state.ndim - 1)), started, sequences)
