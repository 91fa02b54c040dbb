"""Flax NNX layers over the ops of `jax_ext`."""

# ruff: noqa: E402

from jax_ext._prerequisites import require_flax as _require_flax

_require_flax()

from jax_ext.nnx._bidirectional import Bidirectional
from jax_ext.nnx._conv import CausalConv, RowConv
from jax_ext.nnx._gmm_potential import GMMPotential
from jax_ext.nnx._indrnn import IndRNN, IndRNNRecurrence
from jax_ext.nnx._mamba import Mamba
from jax_ext.nnx._min_gru import MinGRU
from jax_ext.nnx._qrnn import QRNN, QRNNLayer
from jax_ext.nnx._rg_lru import RGLRU
from jax_ext.nnx._rnn import RNN
from jax_ext.nnx._sru import SRU
from jax_ext.nnx._torch_state import load_torch_state

__all__ = [
    "QRNN",
    "RGLRU",
    "RNN",
    "SRU",
    "Bidirectional",
    "CausalConv",
    "GMMPotential",
    "IndRNN",
    "IndRNNRecurrence",
    "Mamba",
    "MinGRU",
    "QRNNLayer",
    "RowConv",
    "load_torch_state",
]
