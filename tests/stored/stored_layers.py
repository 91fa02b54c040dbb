"""The layers whose checkpoint is recorded."""

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from jax_ext import nnx as layers
from leaky_cell import LeakyCell

_FIRST = {
    "IndRNNRecurrence": lambda rngs: layers.IndRNNRecurrence(4, zoneout=0.3, rngs=rngs),
    "IndRNN": lambda rngs: layers.IndRNN(4, 3, activation="tanh", zoneout=0.3, rngs=rngs),
    "QRNNLayer": lambda rngs: layers.QRNNLayer(4, 3, window=3, zoneout=0.3, rngs=rngs),
    "QRNN": lambda rngs: layers.QRNN(
        4, 3, num_layers=2, bidirectional=True, dropout=0.3, zoneout=0.3, rngs=rngs
    ),
    "SRU": lambda rngs: layers.SRU(4, 4, highway_bias=-1, rngs=rngs),
    "SRU, projected": lambda rngs: layers.SRU(4, 3, activation="tanh", rngs=rngs),
    "MinGRU": lambda rngs: layers.MinGRU(4, 3, rngs=rngs),
    "RGLRU": lambda rngs: layers.RGLRU(4, 2, rngs=rngs),
    "CausalConv": lambda rngs: layers.CausalConv(4, 3, activation="silu", rngs=rngs),
    "RowConv": lambda rngs: layers.RowConv(4, 2, rngs=rngs),
    "GMMPotential": lambda rngs: layers.GMMPotential(4, 5, rngs=rngs),
    "Bidirectional": lambda rngs: layers.Bidirectional(
        layers.IndRNN(4, 3, rngs=rngs), layers.MinGRU(4, 2, rngs=rngs)
    ),
}
LAYERS = {
    "v1": _FIRST,
    "v2": {"RNN": lambda rngs: layers.RNN(LeakyCell(4, 3, rngs), rngs=rngs)},
    "v3": {"Mamba": lambda rngs: layers.Mamba(4, state_size=3, use_bias=True, rngs=rngs)},
}
"""By the format version that brought them."""


def layer_outputs(layer, x):
    """In training, which goes on with the stored stream of masks, and then in evaluation."""
    training = layer(x)
    layer.eval()
    return np.stack(jax.tree.leaves((training, layer(x))))


def record_layers(folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 6, 4)).astype(np.float32)
    trained = {name: build(nnx.Rngs(0)) for name, build in LAYERS[folder.name].items()}
    for layer in trained.values():
        for _, parameter in nnx.to_flat_state(nnx.state(layer, nnx.Param)):
            parameter[...] += np.float32(rng.normal(0, 0.2, parameter.shape))
        layer(x)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "layers", {k: nnx.state(each) for k, each in trained.items()})
    (folder / "layers/commit_success.txt").write_text("")  # It names this machine's folder.
    outputs = {name: layer_outputs(layer, x) for name, layer in trained.items()}
    np.savez_compressed(folder / "layers.npz", x=x, **outputs)
