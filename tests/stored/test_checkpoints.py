"""Checkpoints from earlier releases open whole, and give what they gave."""

import functools
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

from jax_ext import nnx as layers
from problems import assert_close
from stored_layers import LAYERS, layer_outputs

VERSIONS = {name: version for version, builders in LAYERS.items() for name in builders}
STORED = Path(__file__).parent


@functools.cache
def restored(version):
    fresh = {name: nnx.split(build(nnx.Rngs(1))) for name, build in LAYERS[version].items()}
    like = {name: state for name, (_, state) in fresh.items()}
    with ocp.StandardCheckpointer() as checkpointer:
        states = checkpointer.restore(STORED / version / "layers", like)
    return {name: nnx.merge(graph, states[name]) for name, (graph, _) in fresh.items()}


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize(("name", "version"), VERSIONS.items())
def test_a_checkpoint_gives_its_recorded_outputs(name, version):
    with np.load(STORED / version / "layers.npz") as outputs:
        assert_close(layer_outputs(restored(version)[name], outputs["x"]), outputs[name], 1e-5)


def test_every_layer_has_a_checkpoint():
    assert set(layers.__all__) - set(VERSIONS) == {"load_torch_state"}
