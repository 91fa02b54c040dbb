"""A convolution's tangent, from convolutions. Up to its activation it is linear in each operand."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jax_ext._conv.reference import silu_slope
from jax_ext._conv.spec import ConvSpec
from jax_ext._core.spec import Arrays, Run

_SIGNALS = ("x", "initial_carry")
_ADDENDS = ("bias", "starts")


def pushed_forward(spec: ConvSpec, operands: Arrays, tangents: Arrays, run: Run) -> Arrays:
    if not tangents:
        return {}
    # A lone term is rounded once. Others must be put together before they are.
    is_lone = not spec.silu and ("w" not in tangents or tangents.keys().isdisjoint(_SIGNALS))
    dtype = spec.data_dtype if is_lone else spec.state_dtype
    linear = dataclasses.replace(_forward(spec), silu=False, data_dtype=dtype)
    shape = spec.output_shape(operands)
    options = {
        name: operands[name] for name in ("flags", "first_step", "entries") if name in operands
    }

    def convolved(signals: Arrays, w: Array, addends: Arrays) -> Array:
        own = {name: signals[name].astype(dtype) for name in _SIGNALS if name in signals}
        own |= {name: addends[name] for name in _ADDENDS if name in addends}
        return run(linear, {"x": jnp.zeros(shape, dtype), "w": w} | own | options)["output"]

    terms = [convolved(operands, tangents["w"], tangents)] if "w" in tangents else []
    if not terms or not tangents.keys().isdisjoint(_SIGNALS):
        terms.append(convolved(tangents, operands["w"], {} if terms else tangents))
    slope = sum(terms[1:], terms[0])
    if spec.silu:
        slope *= silu_slope(convolved(operands, operands["w"], operands))
    return {"output": slope.astype(spec.data_dtype)}


def paired(spec: ConvSpec, run: Run, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    """A backward pass lacks x where none of its gradients depends on it."""
    operands = {"x": jnp.zeros(spec.output_shape(operands | tangents), spec.data_dtype)} | operands
    return run(_forward(spec), operands), pushed_forward(spec, operands, tangents, run)


def _forward(spec: ConvSpec) -> ConvSpec:
    return dataclasses.replace(spec, backward=False, results=("output",))
