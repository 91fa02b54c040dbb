"""Checkpoints from earlier releases open whole, and give what they gave."""

from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

from jax_ext import nnx as layers
from problems import assert_close
from stored_layers import LAYERS, layer_outputs

V1 = Path(__file__).parent / "v1"


@pytest.fixture(scope="module")
def restored():
    fresh = {name: nnx.split(build(nnx.Rngs(1))) for name, build in LAYERS.items()}
    with ocp.StandardCheckpointer() as checkpointer:
        states = checkpointer.restore(V1 / "layers", {k: state for k, (_, state) in fresh.items()})
    return {name: nnx.merge(graph, states[name]) for name, (graph, _) in fresh.items()}


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoint_gives_its_recorded_outputs(restored, name):
    with np.load(V1 / "layers.npz") as outputs:
        assert_close(layer_outputs(restored[name], outputs["x"]), outputs[name], 1e-5)


def test_every_layer_has_a_checkpoint():
    assert set(layers.__all__) - set(LAYERS) == {"load_torch_state"}
