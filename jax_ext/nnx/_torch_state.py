"""Checks a PyTorch state dict against a layer, and fills the layer from it."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jax_ext.nnx._torch_layouts import Loadable, layout_of


def load_torch_state(layer: Loadable, state: Mapping[str, Any], *, prefix: str = "") -> None:
    """Fills `layer` in place from a PyTorch state dict. Nothing changes unless every key fits.

    The layer's class decides which keys are expected:

    - `QRNN`: fastai's or Salesforce's `layers.N.linear.weight` and `layers.N.linear.bias`, and for
      two directions the same under `layers_bwd`.
    - `QRNNLayer`: their `linear.weight`, `[k·H, window·in]`, and `linear.bias`. k is 3, or 2
      without the output gate.
    - `IndRNN`, with `activation="tanh"`: Haste's `kernel`, `[in, H]`, `recurrent_scale` and `bias`.
    - `IndRNNRecurrence`: the IndRNN authors' `weight_hh` or `indrnn_cell.weight_hh`.
    - `SRU`: `weight`, `weight_c`, `bias` and `scale_x`, of the sru package's `SRUCell`.
    - `MinGRU`, with `positive=True` and `use_bias=False`: lucidrains' `to_hidden_and_gate.weight`.
    - `RGLRU`: Hugging Face's `recurrent_param` and `{recurrent,input}_gate_{weight,bias}`, or
      RecurrentGemma's `a_param` and `{a,input}_gate.{w,b}`.
    - `Mamba`: mamba_ssm's or Hugging Face's `{in,x,dt,out}_proj.weight`, `dt_proj.bias`,
      `conv1d.{weight,bias}`, `A_log` and `D`, and with `use_bias` `{in,out}_proj.bias`.
    - `CausalConv`: a depthwise `Conv1d`'s `weight` and `bias`, or RecurrentGemma's `w` and `b`.
    - `RowConv`: a depthwise `Conv1d`'s `weight`.

    A layer with `use_bias=False` expects no bias.

    Some options leave no trace in a state dict, so nothing checks them: an `SRUCell`'s `use_tanh`,
    at some widths its `has_skip_term` and `bidirectional`, and a `Conv1d`'s padding, stride and
    dilation. FalconMamba's mixer has Mamba's keys, but normalises `b`, `c` and `delta`, as `Mamba`
    does not.

    Args:
        layer: The layer to fill. Each parameter keeps its dtype and its sharding.
        state: Maps names to PyTorch tensors, or NumPy or JAX arrays. The values are copied.
        prefix: What comes before each name, with its final dot, as in `"encoder.rnn."`. Keys that
            do not start with it are ignored.

    Raises:
        TypeError: If `layer` is of another class.
        ValueError: If any key is missing, extra or misshapen, or if the state shows that the
            layer's options are not the original's. It names every problem.

    Warns:
        UserWarning: If a QRNN has zoneout, which we apply in evaluation and fastai does not.
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            "state must be a mapping of names to arrays, such as module.state_dict(), "
            f"got {type(state).__name__}"
        )
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a string, got {prefix!r}")
    keys = {str(key).removeprefix(prefix): key for key in state if str(key).startswith(prefix)}
    layout = layout_of(layer, keys)
    shapes = layout.shapes

    problems = [f"missing key {prefix + name!r}" for name in shapes if name not in keys]
    for name, key in keys.items():
        if name not in shapes:
            reason = layout.unsupported.get(name.partition(".")[0])
            problems.append(f"extra key {key!r}" + (f": {reason}" if reason else ""))
    arrays = {}
    for name, shape in shapes.items():
        if name not in keys:
            continue
        key = keys[name]
        values = _real_array(state[key])
        if values is None:
            problems.append(f"{key!r} must be an array of real numbers, got {state[key]!r:.80}")
            continue
        arrays[name] = values
        if values.shape != shape:
            problems.append(f"{key!r} must have shape {shape}, got {values.shape}")
    problems += layout.objections(arrays)
    if state and not keys:
        problems.append(f"no key starts with prefix {prefix!r}: the first is {next(iter(state))!r}")
    if any(name.startswith(".") for name in keys):
        problems.append(f"prefix needs its final dot, as in {prefix + '.'!r}")
    if problems:
        heading = f"state does not fit this {type(layer).__name__}, which loads {layout.source}:"
        raise ValueError("\n  ".join([heading, *problems]))

    updates = [
        (param, _placed_like(param, arrange(*(arrays[name] for name in names))))
        for param, names, arrange in layout.transfers
    ]
    # Before any update, since a filter may turn the warning into an error.
    if layout.warning:
        warnings.warn(layout.warning, stacklevel=2)
    for param, value in updates:
        param.set_value(value)


def _placed_like(param: nnx.Param[Array], values: np.ndarray) -> Array:
    # Always a copy: JAX may adopt host memory, which PyTorch goes on to update in place.
    values = np.array(values, param.dtype, order="C").reshape(param.shape)
    old = param.get_value()
    # An abstract or traced layer has no placement to keep.
    placed = isinstance(old, Array) and not isinstance(old, jax.core.Tracer) and old.committed
    return jax.device_put(values, old.sharding if placed else None)


def _real_array(value: Any) -> np.ndarray | None:
    """`value` on the host, or `None` if it is not an array of real numbers."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        try:
            value = tensor.numpy()
        except TypeError:
            # PyTorch cannot export bfloat16 or float8. JAX's bfloat16 holds both exactly, and
            # unlike float32 it shows how far the values have been rounded.
            value = tensor.float().numpy().astype(jnp.bfloat16)
    try:
        values = np.asarray(value)
    except ValueError:
        return None
    real = jnp.issubdtype(values.dtype, jnp.floating) or jnp.issubdtype(values.dtype, jnp.integer)
    return values if real else None
