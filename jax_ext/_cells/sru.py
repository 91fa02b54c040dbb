"""The recurrence of the simple recurrent unit (Lei et al., 2018)."""

from typing import Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ext._cells.recurrence import Recurrence
from jax_ext._core import checks
from jax_ext._core.spec import Arrays
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.signature import SequenceOptions, sequence_op

Activation = Literal["tanh"] | None
ACTIVATIONS = (None, "tanh")


def _step(
    c: Array, gates: Array, skip: Array, activation: Activation, **params: Array
) -> tuple[Array, Array]:
    z, f, r = jnp.split(gates, 3, -1)
    reset = jax.nn.sigmoid(r + params["bias1"] + params["v1"] * c)
    # This is 1 - F, which keeps its digits where memory is long.
    take = jax.nn.sigmoid(-(f + params["bias0"] + params["v0"] * c))
    c = take * z + (1 - take) * c
    return c, reset * (jnp.tanh(c) if activation else c) + (1 - reset) * skip


def _by_gate(operands: Arrays, sequences: Sequences, dtype: np.dtype) -> Arrays:
    params = {f"{name}{gate}": operands[name][gate] for name in ("v", "bias") for gate in (0, 1)}
    return {name: operands[name] for name in _CELL.data} | params


_CELL = Recurrence(_step, data=("gates", "skip"), blocks=(("gates", 3),), prepare=_by_gate)


@sequence_op
def sru(
    gates: ArrayLike,
    skip: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[SequenceOptions[Array]],
) -> Array | tuple[Array, Array]:
    """Runs `c' = F·c + (1 - F)·z` along time, and outputs `R·act(c') + (1 - R)·skip`.

    The gates see the previous state: `F = σ(f + v[0]·c + bias[0])`, `R = σ(r + v[1]·c + bias[1])`.
    The other keywords are the sequence options of `jax_ext.indrnn`. The carry is `c`.

    Args:
        gates: One projection's output, `[..., T, 3·D]`, with the blocks z, f and r side by side.
        skip: The highway's input, `[..., T, D]`.
        v: The state's weights in the two gates, `[2, D]`.
        bias: The two gates' biases, `[2, D]`.
        activation: `"tanh"`, or `None` for the identity.

    Returns:
        Each step's output, `[..., T, D]`, with the promoted dtype of `gates` and `skip`. With
        `return_carry`, `(carry, outputs)`.

    Example:
        >>> gates, zeros = jnp.array([[4.0, 0.0, 0.0]] * 2), jnp.zeros((2, 1))
        >>> sru(gates, jnp.ones((2, 1)), v=zeros, bias=zeros)[:, 0].tolist()
        [1.5, 2.0]
    """
    checks.choice("activation", activation, ACTIVATIONS)
    given = {"gates": gates, "skip": skip, "v": v, "bias": bias}
    operands = {name: checks.real_array(name, value) for name, value in given.items()}
    sequences = _CELL.sequences("gates", operands["gates"].shape, options)
    checks.shape("skip", operands["skip"], sequences.shape, "the shape of one block of gates")
    for name in ("v", "bias"):
        checks.shape(name, operands[name], (2, sequences.shape[-1]), "[2, D]")
    return _CELL.set(activation=activation).run(operands, sequences, options)
