"""Fused GPU and CPU kernels for element-wise recurrences, and related ops, in JAX.

Flax layers are in `jax_ext.nnx`.
"""

from importlib import metadata as _metadata

from jax_ext import _prerequisites  # noqa: F401 (first, as the others would fail obscurely)
from jax_ext._cells.forget_mult import forget_mult
from jax_ext._cells.indrnn import indrnn
from jax_ext._cells.linear_scan import linear_scan
from jax_ext._cells.min_gru import min_gru
from jax_ext._cells.qrnn import qrnn_pool
from jax_ext._cells.rg_lru import RGLRUCarry, rg_lru
from jax_ext._cells.sru import sru
from jax_ext._conv.api import causal_conv, row_conv
from jax_ext._core.registration import register_targets as _register_targets
from jax_ext._potential.api import gmm_potential
from jax_ext._scan.api import scan
from jax_ext._scan.explain import explain
from jax_ext._selective.api import selective_scan
from jax_ext._sequence.segments import segment_ids_from_offsets

__all__ = [
    "RGLRUCarry",
    "causal_conv",
    "explain",
    "forget_mult",
    "gmm_potential",
    "indrnn",
    "linear_scan",
    "min_gru",
    "qrnn_pool",
    "rg_lru",
    "row_conv",
    "scan",
    "segment_ids_from_offsets",
    "selective_scan",
    "sru",
]
__version__ = _metadata.version("jax_ext")

_register_targets()
