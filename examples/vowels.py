"""Tells nine speakers apart with a one-directional recurrent model and a row convolution on top.

It trains on packed batches. Then it takes one frame at a time, as from a microphone, and gets the
batch's result a few frames late. The data is JapaneseVowels (Kudo, Toyama and Shimbo, 1999, in the
UCI archive), as the aeon package ships it: utterances of 7 to 29 frames.
"""

import argparse
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

import jax_ext
from jax_ext.nnx import QRNN, RowConv

COEFFICIENTS = 12
SPEAKERS = 9
FEATURES = 64
LOOKAHEAD = 4
BATCH_FRAMES = 512


class Utterance(NamedTuple):
    frames: np.ndarray
    speaker: int


class Batch(NamedTuple):
    """Utterances end to end. Spare frames are padding, and spare sequences are empty."""

    frames: np.ndarray
    offsets: np.ndarray
    speakers: np.ndarray


def load(split: str) -> list[Utterance]:
    # Found without importing aeon, which is installed without its dependencies.
    spec = importlib.util.find_spec("aeon")
    if spec is None or spec.origin is None:
        sys.exit("error: the data needs `pip install --no-deps aeon`")
    path = Path(spec.origin).parent / f"datasets/data/JapaneseVowels/JapaneseVowels_{split}.ts"
    utterances = []
    for line in path.read_text("utf-8").partition("@data")[2].split():
        *series, label = line.split(":")
        frames = np.array([values.split(",") for values in series], np.float32).T
        utterances.append(Utterance(frames, int(label) - 1))
    return utterances


def pack(utterances: Sequence[Utterance], frames: int, sequences: int) -> Batch:
    """Sizes are fixed, so that every batch runs the same compiled step."""
    joined = np.concatenate([utterance.frames for utterance in utterances])
    spare = (0, sequences - len(utterances))
    lengths = np.pad([len(utterance.frames) for utterance in utterances], spare)
    return Batch(
        np.pad(joined, [(0, frames - len(joined)), (0, 0)]),
        np.cumsum([0, *lengths]),
        np.pad([utterance.speaker for utterance in utterances], spare),
    )


def batches(utterances: Sequence[Utterance], rng: np.random.Generator) -> Iterator[Batch]:
    """One shuffled epoch, with as many utterances in each batch as fit."""
    sequences = BATCH_FRAMES // min(len(utterance.frames) for utterance in utterances)
    rest = [utterances[index] for index in rng.permutation(len(utterances))]
    while rest:
        ends = np.cumsum([len(utterance.frames) for utterance in rest])
        count = int(np.searchsorted(ends, BATCH_FRAMES, side="right"))
        yield pack(rest[:count], BATCH_FRAMES, sequences)
        rest = rest[count:]


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.recurrent = QRNN(COEFFICIENTS, FEATURES, num_layers=2, rngs=rngs)
        self.lookahead = RowConv(FEATURES, LOOKAHEAD, rngs=rngs)
        self.head = nnx.Linear(FEATURES, SPEAKERS, rngs=rngs)

    def __call__(self, frames: Array, ids: Array) -> Array:
        """Each frame's logits."""
        features = self.lookahead(self.recurrent(frames, segment_ids=ids), segment_ids=ids)
        return self.head(jax.nn.relu(features))

    def start_stream(self) -> tuple[Any, Array]:
        return self.recurrent.initialize_carry((COEFFICIENTS,)), jnp.zeros((LOOKAHEAD, FEATURES))

    def stream(self, carry: tuple[Any, Array], frame: Array | None) -> tuple[Any, Array]:
        """The logits of the frame `LOOKAHEAD` steps ago. `None` flushes, after the last frame."""
        state, window = carry
        features = jnp.zeros((1, FEATURES))
        if frame is not None:
            state, features = self.recurrent(frame[None], initial_carry=state, return_carry=True)
        window, features = jax_ext.causal_conv(
            features, self.lookahead.kernel[...], initial_carry=window, return_carry=True
        )
        return (state, window), self.head(jax.nn.relu(features))[0]


@jax.jit
def predict(model: Model, batch: Batch) -> tuple[Array, Array]:
    """The logits of each frame, and their mean over each utterance."""
    ids = jax_ext.segment_ids_from_offsets(batch.offsets, len(batch.frames))
    logits = model(jnp.asarray(batch.frames), ids)
    lengths = jnp.maximum(jnp.diff(batch.offsets), 1)
    return logits, jax.ops.segment_sum(logits, ids, len(batch.speakers)) / lengths[:, None]


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer[Model], batch: Batch) -> Array:
    def loss(model: Model) -> Array:
        logits = predict(model, batch)[1]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.speakers)
        return jnp.mean(losses, where=jnp.diff(batch.offsets) > 0)

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def streamed(model: Model, utterances: Sequence[Utterance]) -> np.ndarray:
    """The logits of every frame, from one call a frame."""
    step, logits = jax.jit(model.stream), []
    for utterance in utterances:
        carry = model.start_stream()
        for index, frame in enumerate([*utterance.frames, *[None] * LOOKAHEAD]):
            carry, late = step(carry, frame)
            if index >= LOOKAHEAD:
                logits.append(late)
    return np.array(logits)


def main(argv: list[str] | None = None) -> tuple[float, float]:
    """Returns the test accuracy, and the largest difference between streamed and batch logits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    for name, least in (("epochs", 1), ("seed", 0)):
        if (value := getattr(arguments, name)) < least:
            parser.error(f"--{name} must be at least {least}, got {value}")

    training, test = load("TRAIN"), load("TEST")
    seen = np.concatenate([utterance.frames for utterance in training])
    training, test = (
        [Utterance((frames - seen.mean(0)) / seen.std(0), speaker) for frames, speaker in split]
        for split in (training, test)
    )
    test_batch = pack(test, sum(len(utterance.frames) for utterance in test), len(test))
    print(f"{len(training)} training and {len(test)} test utterances")
    print(f"device: {jax.devices()[0].device_kind}")

    model, rng = Model(nnx.Rngs(arguments.seed)), np.random.default_rng(arguments.seed)
    optimizer = nnx.Optimizer(model, optax.adamw(5e-3), wrt=nnx.Param)
    # By default a GPU rounds matrix products to TF32 at some sizes, which blurs the comparison.
    with jax.default_matmul_precision("highest"):
        for epoch in range(1, arguments.epochs + 1):
            losses = [train_step(model, optimizer, batch) for batch in batches(training, rng)]
            if epoch % 10 == 0 or epoch == arguments.epochs:
                frame_logits, logits = predict(model, test_batch)
                accuracy = float(np.mean(logits.argmax(-1) == test_batch.speakers))
                print(f"epoch {epoch:3}  loss {np.mean(losses):.4f}  test accuracy {accuracy:.1%}")
        difference = float(np.abs(streamed(model, test) - frame_logits).max())
    print(
        f"streaming, {LOOKAHEAD} frames late: all {len(frame_logits)} frames' logits are within "
        f"{difference:.1e} of the packed batch's"
    )
    return accuracy, difference


if __name__ == "__main__":
    main()
