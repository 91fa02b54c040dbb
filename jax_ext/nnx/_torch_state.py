"""Loads the weights of PyTorch's QRNN and IndRNN libraries."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jax_ext._core.checks import Shape
from jax_ext.nnx._indrnn import IndRNN, IndRNNRecurrence
from jax_ext.nnx._mamba import Mamba
from jax_ext.nnx._qrnn import QRNN, QRNNLayer


class _Target(NamedTuple):
    """The parameter that a key fills."""

    param: nnx.Param[Array]
    transposed: bool = False
    is_depthwise: bool = False
    """Such a `Conv1d` has an axis for its one input channel."""

    @property
    def source_shape(self) -> Shape:
        shape = self.param.shape[::-1] if self.transposed else self.param.shape
        return (shape[0], 1, shape[1]) if self.is_depthwise else shape

    def convert(self, values: np.ndarray) -> Array:
        values = values[:, 0] if self.is_depthwise else values
        # Always a copy: JAX may adopt host memory, which PyTorch goes on to update in place.
        values = np.array(values.T if self.transposed else values, self.param.dtype, order="C")
        old = self.param.get_value()
        # An abstract or traced layer has no placement to keep.
        placed = isinstance(old, Array) and not isinstance(old, jax.core.Tracer) and old.committed
        return jax.device_put(values, old.sharding if placed else None)


def load_torch_state(
    layer: QRNN | QRNNLayer | IndRNNRecurrence | Mamba,
    state: Mapping[str, Any],
    *,
    prefix: str = "",
) -> None:
    """Fills `layer` in place from a PyTorch state dict. Nothing changes unless every key fits.

    The layer's class decides which keys are expected:

    - `QRNN`: fastai's or Salesforce's `layers.N.linear.weight` and `layers.N.linear.bias`, and for
      two directions the same under `layers_bwd`.
    - `QRNNLayer`: their `linear.weight` and `linear.bias`.
    - `IndRNN`, with `activation="tanh"`: Haste's `kernel`, `recurrent_scale` and `bias`.
    - `IndRNNRecurrence`: the IndRNN authors' `weight_hh` or `indrnn_cell.weight_hh`.
    - `Mamba`: those of `mamba_ssm.Mamba` and of Hugging Face's `MambaMixer`, which are alike.

    A layer with `use_bias=False` expects no bias.

    Args:
        layer: The layer to fill. Each parameter keeps its dtype and its sharding.
        state: Maps names to PyTorch tensors, or NumPy or JAX arrays. The values are copied.
        prefix: What comes before each name, with its final dot, as in `"encoder.rnn."`. Keys that
            do not start with it are ignored.

    Raises:
        TypeError: If `layer` is of another class.
        ValueError: If any key is missing, extra or misshapen, naming them all, or if Haste's
            weights are given to a ReLU layer.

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
    source, targets = _targets(layer, keys)

    problems = [f"missing key {prefix + name!r}" for name in targets if name not in keys]
    problems += [f"extra key {key!r}" for name, key in keys.items() if name not in targets]
    updates = []
    for name, target in targets.items():
        if name not in keys:
            continue
        key = keys[name]
        values = _real_array(state[key])
        if values is None:
            problems.append(f"{key!r} must be an array of real numbers, got {state[key]!r:.80}")
        elif values.shape != target.source_shape:
            problems.append(f"{key!r} must have shape {target.source_shape}, got {values.shape}")
        else:
            updates.append((target.param, target.convert(values)))
    if isinstance(layer, IndRNN) and layer.activation != "tanh" and keys.keys() & targets.keys():
        problems.append(f"Haste's weights need activation='tanh', got {layer.activation!r}")
    if state and not keys:
        problems.append(f"no key starts with prefix {prefix!r}: the first is {next(iter(state))!r}")
    if problems:
        heading = f"state does not fit this {type(layer).__name__}, which loads {source}:"
        raise ValueError("\n  ".join([heading, *problems]))

    # Before any update, since a filter may turn the warning into an error.
    if any(part.zoneout.rate for part in _qrnn_layers(layer).values()):
        warnings.warn(
            "this layer has zoneout, so in evaluation it scales its forget gates by 1 - zoneout, "
            "as Salesforce's QRNN does. fastai skips zoneout in evaluation: to get its outputs, "
            "build the layer with zoneout=0",
            stacklevel=2,
        )
    for param, value in updates:
        param.set_value(value)


def _targets(layer: object, names: Collection[str]) -> tuple[str, dict[str, _Target]]:
    """The module that `layer` stands for, and where each of that module's keys goes."""
    targets: dict[str, _Target] = {}
    if isinstance(layer, QRNN | QRNNLayer):
        # Their order of window and gates is ours, so only `torch.nn.Linear`'s layout differs.
        for path, part in _qrnn_layers(layer).items():
            targets |= _linear(f"{path}linear", part.projection)
        return "fastai's or Salesforce's module of that name", targets
    if isinstance(layer, Mamba):
        for name in ("in_proj", "x_proj", "dt_proj", "out_proj"):
            targets |= _linear(name, getattr(layer, name))
        own = {"dt_proj.bias": layer.dt_bias, "A_log": layer.a_log, "D": layer.d}
        targets |= {name: _Target(param) for name, param in own.items()}
        targets |= _linear("conv1d", layer.conv, is_depthwise=True)
        return "mamba_ssm's Mamba or Hugging Face's MambaMixer", targets
    # Before its base class, whose one key would leave the projection unfilled.
    if isinstance(layer, IndRNN):
        targets = {"kernel": _Target(layer.projection.kernel), "recurrent_scale": _Target(layer.u)}
        if layer.bias is not None:
            targets["bias"] = _Target(layer.bias)
        return "Haste's IndRNN (the IndRNN authors' module goes into IndRNNRecurrence)", targets
    if isinstance(layer, IndRNNRecurrence):
        name = "indrnn_cell.weight_hh" if "indrnn_cell.weight_hh" in names else "weight_hh"
        return "the IndRNN authors' module (Haste's goes into IndRNN)", {name: _Target(layer.u)}
    raise TypeError(
        "layer must be a QRNN, QRNNLayer, IndRNN, IndRNNRecurrence or Mamba, got "
        f"{type(layer).__name__}. Load a larger model's layers one by one, each with its prefix"
    )


def _linear(path: str, part: Any, *, is_depthwise: bool = False) -> dict[str, _Target]:
    """For a part with a `kernel`, and perhaps a `bias`."""
    weight = {f"{path}.weight": _Target(part.kernel, transposed=True, is_depthwise=is_depthwise)}
    return weight if part.bias is None else weight | {f"{path}.bias": _Target(part.bias)}


def _qrnn_layers(layer: object) -> dict[str, QRNNLayer]:
    """Each `QRNNLayer` in `layer`, under its path in fastai."""
    if isinstance(layer, QRNN):
        stacks = {"layers": layer.layers, "layers_bwd": layer.backward_layers}
        return {
            f"{name}.{depth}.": part
            for name, stack in stacks.items()
            for depth, part in enumerate(stack)
        }
    return {"": layer} if isinstance(layer, QRNNLayer) else {}


def _real_array(value: Any) -> np.ndarray | None:
    """`value` on the host, or `None` if it is not an array of real numbers."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        try:
            value = tensor.numpy()
        except TypeError:
            # PyTorch cannot export bfloat16 or float8. float32 holds both exactly.
            value = tensor.float().numpy()
    try:
        values = np.asarray(value)
    except ValueError:
        return None
    real = jnp.issubdtype(values.dtype, jnp.floating) or jnp.issubdtype(values.dtype, jnp.integer)
    return values if real else None
