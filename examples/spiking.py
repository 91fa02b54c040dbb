"""Trains a spiking network that reads a digit from top to bottom, with `jax_ext.scan`.

Its neurons adapt their thresholds (Bellec et al., 2018), and learn through a surrogate gradient.
The same model is then timed on `jax.lax.scan`.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure
from tqdm import tqdm

import jax_ext
import mnist_data
from mnist_data import CLASSES, DataError, Split

BATCH, NEURONS, LAYERS = 64, 128, 2
STEPS_A_ROW = 4
OPTIMIZER = optax.adam(3e-3)
UNROLLS = {"cpu": (1, 4), "gpu": (8, 16)}
"""`lax.scan` gets the best of these. More is no faster, and takes XLA minutes to compile."""

Params = dict[str, Any]
Scan = Callable[..., tuple[Any, Array]]


@jax.custom_jvp
def spike(v: Array) -> Array:
    return (v >= 0).astype(v.dtype)


@spike.defjvp
def _surrogate(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (v,), (dv,) = primals, tangents
    return spike(v), dv / (1 + 4 * jnp.abs(v)) ** 2


def layer(scan: Scan, params: Params, inputs: Array) -> Array:
    """From `[T, B, inputs]` to spikes."""
    leak, recovery = jax.nn.sigmoid(params["leak"]), jax.nn.sigmoid(params["recovery"])

    def step(state: tuple[Array, Array], current: Array) -> tuple[tuple[Array, Array], Array]:
        v, fatigue = state
        v, threshold = leak * v + current, 1 + fatigue
        fired = spike(v - threshold)
        return (v - fired * threshold, recovery * fatigue + 0.1 * fired), fired

    # `jax_ext.scan` would move the product out of the step by itself, but `lax.scan` would not.
    currents = inputs @ params["w"] + params["bias"]
    at_rest = jnp.zeros(currents.shape[1:])
    return scan(step, (at_rest, at_rest), currents)[1]


def network(scan: Scan, params: Params, images: Array) -> tuple[Array, list[Array]]:
    """The logits, and each layer's spikes."""
    activity = [jnp.repeat(images.swapaxes(0, 1), STEPS_A_ROW, 0)]
    for own in params["layers"]:
        activity.append(layer(scan, own, activity[-1]))
    return 10 * activity[-1].mean(0) @ params["head"], activity[1:]


def initial_params(seed: int) -> Params:
    rng = np.random.default_rng(seed)

    def weights(inputs: int, outputs: int) -> np.ndarray:
        return rng.normal(0, inputs**-0.5, (inputs, outputs))

    def own(inputs: int) -> Params:
        leak, recovery = rng.uniform(0, 4, NEURONS), rng.uniform(2, 5, NEURONS)
        bias = np.zeros(NEURONS)
        return {"w": weights(inputs, NEURONS), "bias": bias, "leak": leak, "recovery": recovery}

    layers = [own(NEURONS if depth else 28) for depth in range(LAYERS)]
    return jax.tree.map(jnp.float32, {"layers": layers, "head": weights(NEURONS, CLASSES)})


@functools.partial(jax.jit, static_argnums=0)
def update(scan: Scan, state: Any, images: Array, labels: Array) -> tuple[Any, Array]:
    """`state` is the parameters and the optimiser's own."""

    def loss_of(params: Params) -> Array:
        logits, _ = network(scan, params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state[0])
    changes, moments = OPTIMIZER.update(gradients, state[1])
    return (optax.apply_updates(state[0], changes), moments), loss


predict = jax.jit(functools.partial(network, jax_ext.scan))


def train(training: Split, steps: int, seed: int) -> Params:
    params, rng = initial_params(seed), np.random.default_rng(seed)
    state = params, OPTIMIZER.init(params)
    for step in (progress := tqdm(range(steps), unit="step")):
        batch = rng.integers(len(training.labels), size=BATCH)
        state, loss = update(jax_ext.scan, state, training.images[batch], training.labels[batch])
        if step % 20 == 0:
            progress.set_postfix(loss=f"{loss:.3f}")
    return state[0]


def accuracy(params: Params, held_out: Split) -> float:
    batches = np.split(held_out.images, range(250, len(held_out.labels), 250))
    guesses = np.concatenate([predict(params, each)[0].argmax(-1) for each in batches])
    return float(np.mean(guesses == held_out.labels))


def step_times(params: Params, seconds: float = 0.5) -> tuple[float, float]:
    """Of a training step in a running loop, in seconds: on `jax_ext.scan`, and on `lax.scan`."""
    batch = jax.random.uniform(jax.random.key(0), (BATCH, 28, 28)), jnp.zeros(BATCH, int)

    def timed(scan: Scan) -> float:
        state = jax.block_until_ready(update(scan, (params, OPTIMIZER.init(params)), *batch)[0])
        steps, start = 0, time.perf_counter()
        while not steps or time.perf_counter() - start < seconds:
            state, steps = update(scan, state, *batch)[0], steps + 1
        jax.block_until_ready(state)
        return (time.perf_counter() - start) / steps

    unrolls = UNROLLS.get(jax.default_backend(), (1,))
    loops = (functools.partial(jax.lax.scan, unroll=unroll) for unroll in unrolls)
    return timed(jax_ext.scan), min(map(timed, loops))


def save_raster(params: Params, image: np.ndarray, path: Path) -> None:
    logits, spikes = predict(params, image[None])
    figure = Figure(figsize=(8, 7), layout="constrained")
    figure.suptitle(f"A held-out digit, read as {logits.argmax()}")
    top, *rest = figure.subplots(1 + LAYERS, sharex=True)
    top.imshow(image.T, cmap="gray_r", aspect="auto", extent=(0, 28 * STEPS_A_ROW, 0, 28))
    top.set(ylabel="pixel in the row")
    for depth, (axes, fired) in enumerate(zip(rest, spikes, strict=True), 1):
        axes.plot(*np.nonzero(fired[:, 0]), "k|", markersize=2)
        axes.set(ylabel=f"neuron of layer {depth}", ylim=(-1, NEURONS))
    rest[-1].set(xlabel="step")
    figure.savefig(path, dpi=120)


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the full MNIST, as for pixel_mnist.py")
    parser.add_argument("--steps", type=int, default=1500, help="training steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("spiking.png"), help="where to save")
    arguments = parser.parse_args(argv)
    plot = arguments.plot
    if arguments.steps < 1 or arguments.seed < 0:
        parser.error("--steps must be at least 1, and --seed must not be negative")
    if not plot.parent.is_dir() or plot.suffix not in (".png", ".pdf", ".svg"):
        parser.error(f"--plot must be a .png, .pdf or .svg in an existing folder, got {plot}")
    try:
        training, held_out = mnist_data.load(arguments.data)
    except DataError as error:
        sys.exit(f"error: {error}")

    print(f"{LAYERS} layers of {NEURONS} spiking neurons, on {jax.devices()[0].device_kind}")
    params = train(training, arguments.steps, arguments.seed)
    score = accuracy(params, held_out)
    save_raster(params, held_out.images[0], plot)
    print(f"held-out accuracy {score:.1%}, spike raster saved to {plot}")
    ours, loop = step_times(params)
    print(f"a training step: {1e3 * ours:.2f} ms on jax_ext.scan, {1e3 * loop:.2f} ms on lax.scan")
    return score


if __name__ == "__main__":
    main()
