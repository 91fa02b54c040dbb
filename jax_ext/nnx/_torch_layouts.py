"""How each PyTorch library names and arranges the weights that our layers take."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jax_ext._core.checks import Shape
from jax_ext.nnx._conv import CausalConv, RowConv
from jax_ext.nnx._indrnn import IndRNN, IndRNNRecurrence
from jax_ext.nnx._mamba import Mamba
from jax_ext.nnx._min_gru import MinGRU
from jax_ext.nnx._qrnn import QRNN, QRNNLayer
from jax_ext.nnx._rg_lru import RGLRU
from jax_ext.nnx._sru import SRU

Loadable = QRNN | QRNNLayer | IndRNNRecurrence | SRU | MinGRU | RGLRU | Mamba | CausalConv | RowConv
Arrays = Mapping[str, np.ndarray]


class Transfer(NamedTuple):
    """Fills one of our parameters from one or more of their keys."""

    param: nnx.Param[Array]
    shapes: Mapping[str, Shape]
    arrange: Callable[..., np.ndarray] = np.asarray
    """Takes the keys' arrays in order. Its result is then reshaped to the parameter."""


@dataclass(frozen=True)
class Layout:
    """The state of the module that a layer stands for."""

    source: str
    transfers: Sequence[Transfer]
    buffers: Mapping[str, Shape] = field(default_factory=dict)
    """Keys that must be there, but fill no parameter."""
    unsupported: Mapping[str, str] = field(default_factory=dict)
    """Why we have no place for a key, by the first part of its name."""
    objections: Callable[[Arrays], Iterable[str]] = lambda arrays: ()
    """Why the layer would not compute what they do. The arrays may be missing or misshapen."""
    warning: str | None = None

    @property
    def shapes(self) -> dict[str, Shape]:
        filling = {name: shape for each in self.transfers for name, shape in each.shapes.items()}
        return {**filling, **self.buffers}


def layout_of(layer: Loadable, names: Collection[str]) -> Layout:
    """Where libraries name the same weights differently, `names` picks among them."""
    match layer:
        case QRNN() | QRNNLayer():
            return _qrnn(layer)
        case IndRNN():  # Before its base class, whose one key would leave the projection unfilled.
            return _haste(layer)
        case IndRNNRecurrence():
            name = "indrnn_cell.weight_hh" if "indrnn_cell.weight_hh" in names else "weight_hh"
            source = "the IndRNN authors' module (Haste's goes into IndRNN)"
            return Layout(source, _copied({name: layer.u}))
        case SRU():
            return _sru(layer)
        case MinGRU():
            return _min_gru(layer)
        case RGLRU():
            return _rg_lru(layer, names)
        case Mamba():
            return _mamba(layer)
        case CausalConv() if "w" in names or "b" in names:
            return Layout("RecurrentGemma's Conv1D", _copied({"w": layer.kernel, "b": layer.bias}))
        case CausalConv() | RowConv():
            return _conv1d(layer)
    raise TypeError(
        "layer must be a QRNN, QRNNLayer, IndRNN, IndRNNRecurrence, SRU, MinGRU, RGLRU, Mamba, "
        f"CausalConv or RowConv, got {type(layer).__name__}. Load a larger model's layers one by "
        "one, each with its prefix"
    )


def _copied(params: Mapping[str, nnx.Param[Array] | None]) -> list[Transfer]:
    return [Transfer(p, {name: p.shape}) for name, p in params.items() if p is not None]


def _transposed(name: str, param: nnx.Param[Array]) -> Transfer:
    return Transfer(param, {name: param.shape[::-1]}, np.transpose)


def _linear(path: str, part: nnx.Linear) -> list[Transfer]:
    return [_transposed(f"{path}weight", part.kernel), *_copied({f"{path}bias": part.bias})]


def _depthwise(path: str, part: CausalConv | RowConv) -> list[Transfer]:
    taps, features = part.kernel.shape
    weight = Transfer(part.kernel, {f"{path}weight": (features, 1, taps)}, np.transpose)
    return [weight, *_copied({f"{path}bias": getattr(part, "bias", None)})]


def _conv1d(layer: CausalConv | RowConv) -> Layout:
    def objections(arrays: Arrays) -> Iterator[str]:
        weight = arrays.get("weight")
        if weight is not None and weight.ndim == 3 and weight.shape[1] > 1:
            yield "this Conv1d mixes channels, and ours needs groups = in_channels = out_channels"

    return Layout("a depthwise Conv1d", _depthwise("", layer), objections=objections)


def _qrnn(layer: QRNN | QRNNLayer) -> Layout:
    if isinstance(layer, QRNN):
        stacks = {"layers": layer.layers, "layers_bwd": layer.backward_layers}
        parts = {
            f"{name}.{depth}.": part
            for name, stack in stacks.items()
            for depth, part in enumerate(stack)
        }
    else:
        parts = {"": layer}
    warning = (
        "this layer has zoneout, so in evaluation it scales its forget gates by 1 - zoneout, "
        "as Salesforce's QRNN does. fastai skips zoneout in evaluation: to get its outputs, "
        "build the layer with zoneout=0"
    )
    return Layout(
        "fastai's or Salesforce's module of that name",
        # Their order of window and gates is ours, so only `torch.nn.Linear`'s layout differs.
        [t for path, part in parts.items() for t in _linear(f"{path}linear.", part.projection)],
        warning=warning if any(part.zoneout.rate for part in parts.values()) else None,
    )


def _haste(layer: IndRNN) -> Layout:
    def objections(arrays: Arrays) -> Iterator[str]:
        if arrays and layer.activation != "tanh":
            yield f"Haste's weights need activation='tanh', got {layer.activation!r}"

    params = {"kernel": layer.projection.kernel, "recurrent_scale": layer.u, "bias": layer.bias}
    source = "Haste's IndRNN (the IndRNN authors' module goes into IndRNNRecurrence)"
    return Layout(source, _copied(params), objections=objections)


def _sru(layer: SRU) -> Layout:
    inputs, hidden, skip = layer.in_features, layer.hidden_features, layer.skip_projection
    count = 3 if skip is None else 4

    def blocks(param: nnx.Param[Array], which: slice) -> Transfer:
        """They keep each channel's gates together, and we keep each gate's channels together."""
        shapes = {"weight": (inputs, hidden * count)}
        return Transfer(param, shapes, lambda w: w.reshape(inputs, hidden, count).mT[:, which])

    def objections(arrays: Arrays) -> Iterator[str]:
        shapes = {name: values.shape for name, values in arrays.items()}
        if shapes.get("weight_c") == (4 * hidden,):
            yield "the cell is twice as wide, or has bidirectional=True, which SRU does not have"
        elif skip is not None and shapes.get("weight") == (inputs, 3 * hidden):
            yield "the cell has has_skip_term=False, and SRU always has a highway"
        # A projected highway has the scale in its weights, and they ignore the buffer.
        if skip is None and shapes.get("scale_x") == (1,):
            yield from _highway_scale_objections(arrays["scale_x"], layer.skip_scale)

    transfers = [
        blocks(layer.projection.kernel, slice(3)),
        *([] if skip is None else [blocks(skip.kernel, slice(3, 4))]),
        Transfer(layer.v, {"weight_c": (2 * hidden,)}),
        Transfer(layer.bias, {"bias": (2 * hidden,)}),
    ]
    unsupported = {
        "weight_proj": "SRU has no n_proj, so pass weight_proj @ weight as the weight",
        "layer_norm": "SRU has no layer_norm, so apply it yourself around jax_ext.sru",
        "custom_m": "SRU has no custom_m, so compute the gates and call jax_ext.sru",
    }
    source = "the sru package's SRUCell (its SRU has one under each prefix 'rnn_lst.N.')"
    return Layout(source, transfers, {"scale_x": (1,)}, unsupported, objections)


def _highway_scale_objections(stored: np.ndarray, ours: float) -> Iterator[str]:
    """The scale is no parameter of ours, so only the constructor can set it."""
    theirs = float(stored[0])
    rounding = jnp.finfo(stored.dtype).eps if jnp.issubdtype(stored.dtype, jnp.floating) else 0
    # The floor covers float64 that once was float32, and the digits that the message gives.
    if math.isclose(theirs, ours, rel_tol=max(float(rounding), 1e-6)):
        return
    if theirs == 1:
        remedy = (
            "a cell without has_skip_term has this same state, and cannot be loaded. "
            "For any other, build it with rescale=False"
        )
    elif 1 < theirs < math.inf:
        highway_bias = round(math.log((theirs * theirs - 1) / 2), 6) + 0.0  # Never -0.0.
        remedy = f"build it with rescale=True, highway_bias={highway_bias}"
    else:
        remedy = "no options give that scale"
    yield f"scale_x is {theirs:.7g}, but this layer scales its highway by {ours:.7g}: {remedy}"


def _min_gru(layer: MinGRU) -> Layout:
    def objections(arrays: Arrays) -> Iterator[str]:
        if not layer.positive:
            yield "its weights need positive=True, got False"
        if layer.projection.bias is not None:
            yield "its weights need use_bias=False, got True"

    output = "MinGRU has no output projection, so move this weight to an nnx.Linear that follows it"
    return Layout(
        "lucidrains' minGRU",
        [_transposed("to_hidden_and_gate.weight", layer.projection.kernel)],
        unsupported={"to_out": output},
        objections=objections,
    )


def _rg_lru(layer: RGLRU, names: Collection[str]) -> Layout:
    if any(name.startswith(("a_param", "a_gate.", "input_gate.")) for name in names):
        source, a_param = "RecurrentGemma's RGLRU", "a_param"
        weights, biases = ("a_gate.w", "input_gate.w"), ("a_gate.b", "input_gate.b")
    else:
        source, a_param = "Hugging Face's RecurrentGemmaRglru", "recurrent_param"
        weights = "recurrent_gate_weight", "input_gate_weight"
        biases = "recurrent_gate_bias", "input_gate_bias"

    def stacked(param: nnx.Param[Array], gates: Iterable[str], shape: Shape) -> Transfer:
        return Transfer(param, dict.fromkeys(gates, shape), lambda *arrays: np.stack(arrays))

    transfers = [
        stacked(layer.kernel, weights, layer.kernel.shape[1:]),
        stacked(layer.bias, biases, layer.kernel.shape[1:3]),
        *_copied({a_param: layer.a_param}),
    ]
    only_real = "RGLRU has no only_real=False, so compute the gates and call jax_ext.linear_scan"
    return Layout(source, transfers, unsupported={"a_imag_param": only_real})


def _mamba(layer: Mamba) -> Layout:
    projections = "in_proj", "x_proj", "dt_proj", "out_proj"
    transfers = [
        *(each for name in projections for each in _linear(f"{name}.", getattr(layer, name))),
        *_copied({"dt_proj.bias": layer.dt_bias, "A_log": layer.a_log, "D": layer.d}),
        *_depthwise("conv1d.", layer.conv),
    ]
    return Layout("mamba_ssm's Mamba or Hugging Face's MambaMixer", transfers)
