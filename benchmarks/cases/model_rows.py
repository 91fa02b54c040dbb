"""Rows for whole layers and models, by the wall clock."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from harness import timing
from harness.case import Measure, Row
from harness.contender import gpu_module, of_jax, of_torch, ready
from harness.op_rows import PeerFilter
from jax_ext.nnx import QRNNLayer

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import pixel_mnist
import spiking

TRAINING_SPEED_UP = 8
# The first two are corners of the table in the QRNN paper.
LAYER_SHAPES = {"8x512x320": (8, 512, 320), "256x32x320": (256, 32, 320), "words": (128, 70, 1536)}

Timer = Callable[[], float]


def _training_step_timer(implementation: pixel_mnist.Implementation) -> Timer:
    """Of one step in a running loop."""
    trainer = pixel_mnist.Trainer(pixel_mnist.PAPER, implementation)
    rng = np.random.default_rng(0)
    pixels = rng.random((pixel_mnist.BATCH, 784, 1), "float32")
    labels = rng.integers(10, size=pixel_mnist.BATCH)
    for _ in range(3):
        trainer.step(pixels, labels).block_until_ready()

    def timer() -> float:
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < 1:
            loss, steps = trainer.step(pixels, labels), steps + 1
        loss.block_until_ready()
        return 1e6 * (time.perf_counter() - start) / steps

    return timer


def training_step(wants: PeerFilter) -> Measure:
    ours = _training_step_timer("kernel")
    loop = _training_step_timer("xla") if wants("lax.scan") else None

    def measure() -> Row:
        row: Row = {"both_us": ours(), "peers": {}}
        if loop:
            row["peers"]["lax.scan"] = {"both_us": loop()}
            speed_up = row["peers"]["lax.scan"]["both_us"] / row["both_us"]
            row["target"] = f"{speed_up:.1f} of {TRAINING_SPEED_UP}× lax.scan"
            row["met"] = speed_up >= TRAINING_SPEED_UP
        return row

    return measure


def spiking_step() -> Measure:
    """The example times both itself."""
    params = spiking.initial_params(0)

    def measure() -> Row:
        ours, loop = spiking.step_times(params)
        return {"both_us": 1e6 * ours, "peers": {"lax.scan": {"both_us": 1e6 * loop}}}

    return measure


def _timer(both: Callable[..., Any], *arguments: Any) -> Timer:
    jax.block_until_ready(both(*arguments))
    return functools.partial(timing.wall_time, both, [arguments])


def _flax_timer(layer: Any, x: jax.Array) -> Timer:
    graph, params, *rest = nnx.split(layer, nnx.Param, ...)
    leaves, tree = jax.tree.flatten(params)

    def op(x: jax.Array, *leaves: jax.Array) -> jax.Array:
        return nnx.merge(graph, jax.tree.unflatten(tree, leaves), *rest, copy=True)(x)

    return _timer(of_jax(op).both, (x, *leaves), x, {})


def _cudnn_timer(x: jax.Array) -> Timer:
    torch = gpu_module("torch")
    lstm = torch.nn.LSTM(x.shape[-1], x.shape[-1]).cuda()
    steps = torch.from_dlpack(jnp.swapaxes(x, 0, 1).block_until_ready())
    operands = [steps.clone().requires_grad_(), *lstm.parameters()]
    return _timer(of_torch(lambda x, *_: lstm(x)[0]).both, operands, steps)


def qrnn_layer(shape: tuple[int, int, int], wants: PeerFilter) -> Measure:
    """A QRNN layer with a window of 2, beside LSTMs of the same width. All multiply in TF32."""
    width, rngs = shape[-1], nnx.Rngs(0)
    x = jax.random.normal(rngs(), shape)
    lstm = nnx.RNN(nnx.OptimizedLSTMCell(width, width, rngs=rngs), unroll=8)
    peers = {"Flax LSTM": lambda: _flax_timer(lstm, x), "cuDNN LSTM": lambda: _cudnn_timer(x)}
    ours = _flax_timer(QRNNLayer(width, width, window=2, rngs=rngs), x)
    timers, skipped = ready(lambda name: peers[name](), filter(wants, peers))
    return lambda: {
        "shape": shape,
        "both_us": ours(),
        "peers": {name: {"both_us": timer()} for name, timer in timers.items()} | skipped,
    }
