"""Fused GPU and CPU kernels for element-wise recurrences, and related ops, in JAX.

Flax layers are in `jax_ext.nnx`.
"""

from importlib import metadata as _metadata

from jax_ext import _prerequisites  # noqa: F401 (first, as the others would fail obscurely)
from jax_ext._convolutions import causal_conv, row_conv
from jax_ext._forget_mult import forget_mult
from jax_ext._gmm_potential import gmm_potential
from jax_ext._indrnn import indrnn
from jax_ext._linear_scan import linear_scan
from jax_ext._min_gru import min_gru
from jax_ext._qrnn import qrnn_pool
from jax_ext._registration import register_targets as _register_targets
from jax_ext._rg_lru import RGLRUCarry, rg_lru
from jax_ext._segments import segment_ids_from_offsets
from jax_ext._sru import sru

__all__ = [
    "RGLRUCarry",
    "causal_conv",
    "forget_mult",
    "gmm_potential",
    "indrnn",
    "linear_scan",
    "min_gru",
    "qrnn_pool",
    "rg_lru",
    "row_conv",
    "segment_ids_from_offsets",
    "sru",
]
__version__ = _metadata.version("jax_ext")

_register_targets()
