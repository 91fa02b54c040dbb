"""Trains a character-level recurrent language model, then samples from it one step at a time.

The text is cut into parallel streams, and those into chunks. Each chunk starts from the carry of
the one before, and gradients stop there: truncated backpropagation through time.
"""

import argparse
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

import text_data
from blocks import MIXERS, Carry, ResidualStack
from jax_ext.nnx import QRNN

HELD_OUT_SHARE = 0.05
MIN_CHARACTERS = 200
MAX_EPOCHS = 30
EMBEDDING = 64
REPORTS = 10
TEMPERATURE = 0.8
STACKS: dict[str, Callable[..., Any]] = {"qrnn": functools.partial(QRNN, window=2)} | {
    cell: functools.partial(ResidualStack, cell) for cell in MIXERS
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    layers: int
    features: int
    streams: int
    chunk: int
    dropout: float
    learning_rate: float
    steps: int


LARGE = Recipe(
    layers=3, features=768, streams=128, chunk=128, dropout=0.15, learning_rate=2e-3, steps=5000
)
SMALL = Recipe(
    layers=2, features=192, streams=32, chunk=64, dropout=0.0, learning_rate=6e-3, steps=2500
)


class LanguageModel(nnx.Module):
    def __init__(
        self,
        symbols: int,
        recipe: Recipe,
        implementation: Literal["kernel", "xla"] | None,
        rngs: nnx.Rngs,
        cell: str = "qrnn",
    ) -> None:
        self.embed = nnx.Embed(
            symbols, EMBEDDING, embedding_init=nnx.initializers.normal(1), rngs=rngs
        )
        self.stack = STACKS[cell](
            EMBEDDING,
            recipe.features,
            num_layers=recipe.layers,
            dropout=recipe.dropout,
            return_carry=True,
            implementation=implementation,
            rngs=rngs,
        )
        self.head = nnx.Linear(recipe.features, symbols, rngs=rngs)

    def initialize_carry(self, streams: int) -> Carry:
        return self.stack.initialize_carry((streams, EMBEDDING))

    def __call__(self, carry: Carry, tokens: Array, **options: Any) -> tuple[Carry, Array]:
        """The next carry, and the logits of the character after each of `tokens`."""
        carry, features = self.stack(self.embed(tokens), initial_carry=carry, **options)
        return carry, self.head(features)


def chunks(tokens: np.ndarray, recipe: Recipe) -> np.ndarray:
    """`[chunks, 2, streams, chunk]`: inputs and targets. Targets past the text's end are -1."""
    pairs = len(tokens) - 1
    streams = min(recipe.streams, math.ceil(pairs / recipe.chunk))
    count = math.ceil(pairs / (streams * recipe.chunk))
    spare = (0, streams * count * recipe.chunk - pairs)
    padded = np.stack([np.pad(tokens[:-1], spare), np.pad(tokens[1:], spare, constant_values=-1)])
    return padded.reshape(2, streams, count, recipe.chunk).transpose(2, 0, 1, 3)


def total_bits(model: LanguageModel, carry: Carry, chunk: Array) -> tuple[Array, Carry]:
    inputs, targets = chunk
    carry, logits = model(carry, inputs)
    nats = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(targets, 0))
    return jnp.sum(nats, where=targets >= 0) / math.log(2), carry


@nnx.jit
def train_step(
    model: LanguageModel, optimizer: nnx.Optimizer[LanguageModel], carry: Carry, chunk: Array
) -> tuple[Array, Carry]:
    def mean_bits(model: LanguageModel) -> tuple[Array, Carry]:
        bits, next_carry = total_bits(model, carry, chunk)
        return bits / jnp.sum(chunk[1] >= 0), next_carry

    (bits, carry), gradients = nnx.value_and_grad(mean_bits, has_aux=True)(model)
    optimizer.update(model, gradients)
    return bits, carry


@jax.jit
def bits_per_character(model: LanguageModel, text: Array) -> Array:
    start = model.initialize_carry(text.shape[2])
    _, bits = jax.lax.scan(lambda carry, chunk: total_bits(model, carry, chunk)[::-1], start, text)
    return bits.sum() / jnp.sum(text[:, 1] >= 0)


def bigram_bits(training: np.ndarray, held_out: np.ndarray, symbols: int) -> float:
    """The held-out bits per character of a bigram model, smoothed with one count for each row."""
    counts = np.full((symbols, symbols), 1 / symbols)
    np.add.at(counts, (training[:-1], training[1:]), 1)
    return float(
        -np.log2(counts[held_out[:-1], held_out[1:]] / counts.sum(1)[held_out[:-1]]).mean()
    )


def train(model: LanguageModel, recipe: Recipe, text: np.ndarray) -> Iterator[tuple[int, float]]:
    """Yields the step, and the training bits per character, at each of a few reports."""
    schedule = optax.cosine_decay_schedule(recipe.learning_rate, recipe.steps, alpha=0.02)
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.05))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
    carry = start = model.initialize_carry(text.shape[2])
    for steps in np.array_split(np.arange(recipe.steps), min(REPORTS, recipe.steps)):
        losses = []
        for index in steps % len(text):
            bits, carry = train_step(model, optimizer, carry if index else start, text[index])
            losses.append(bits)
        yield steps[-1] + 1, float(np.mean(jax.device_get(losses)))


@functools.partial(jax.jit, static_argnums=3)
def sample(model: LanguageModel, prompt: Array, key: Array, length: int) -> Array:
    def step(state: tuple[Carry, Array], key: Array) -> tuple[tuple[Carry, Array], Array]:
        carry, logits = state
        token = jax.random.categorical(key, logits[:, -1:] / TEMPERATURE)
        return model(carry, token), token[0, 0]

    carry, logits = model(model.initialize_carry(1), prompt[None])
    return jax.lax.scan(step, (carry, logits[:, -1:]), jax.random.split(key, length))[1]


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a text file (default: Shakespeare)")
    parser.add_argument("--encoding", help="such as cp1252 (default: UTF-8, -16 or -32)")
    parser.add_argument("--cell", choices=STACKS, default="qrnn", help="default: qrnn")
    parser.add_argument("--size", choices=["large", "small"], help="default: small on a CPU")
    parser.add_argument("--steps", type=int, help="training steps (default: set by size and text)")
    parser.add_argument("--prompt", help="how the sample starts (default: as the held-out text)")
    parser.add_argument("--sample", type=int, default=400, help="characters to sample")
    parser.add_argument("--implementation", choices=["kernel", "xla"], default="kernel")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    for name, least in (("steps", 1), ("sample", 0)):
        if (value := getattr(arguments, name)) is not None and value < least:
            parser.error(f"--{name} must be at least {least}, got {value}")
    arguments.prompt = arguments.prompt and text_data.normalised(arguments.prompt)
    return arguments


def load_text(arguments: argparse.Namespace) -> str:
    try:
        path = arguments.text
        text = text_data.read(path, arguments.encoding) if path else text_data.shakespeare()
    except text_data.TextError as error:
        sys.exit(f"error: {error}")
    if len(text) < MIN_CHARACTERS:
        sys.exit(f"error: the text must have {MIN_CHARACTERS} characters or more, got {len(text)}")
    if unknown := set(arguments.prompt or "") - set(text):
        sys.exit(f"error: --prompt has characters that the text lacks: {sorted(unknown)}")
    return text


def main(argv: list[str] | None = None) -> tuple[float, float]:
    """Returns the held-out bits per character of the model, and of the bigram baseline."""
    arguments = parse_arguments(argv)
    text = load_text(arguments)
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    tokens = np.fromiter(map(codes.get, text), np.int32)
    cut = round(len(tokens) * (1 - HELD_OUT_SHARE))
    baseline = bigram_bits(tokens[:cut], tokens[cut:], len(alphabet))

    device = jax.devices()[0]
    size = arguments.size or ("small" if device.platform == "cpu" else "large")
    recipe = {"large": LARGE, "small": SMALL}[size]
    training, held_out = chunks(tokens[:cut], recipe), chunks(tokens[cut:], recipe)
    steps = arguments.steps or min(recipe.steps, MAX_EPOCHS * len(training))
    model = LanguageModel(
        len(alphabet), recipe, arguments.implementation, nnx.Rngs(arguments.seed), arguments.cell
    )
    print(
        f"{arguments.cell}, {recipe.layers} layers of {recipe.features}: "
        f"{cut} training characters, {len(text) - cut} held out, {len(alphabet)} distinct"
    )
    print(f"device: {device.device_kind}, implementation: {arguments.implementation}", flush=True)

    start = time.perf_counter()
    for step, training_bits in train(model, dataclasses.replace(recipe, steps=steps), training):
        frozen = nnx.view(model, deterministic=True)
        bits = float(bits_per_character(frozen, held_out))
        print(
            f"step {step:5}/{steps}  bits per character: training {training_bits:.3f}, "
            f"held out {bits:.3f}, bigram {baseline:.3f}  {time.perf_counter() - start:4.0f} s",
            flush=True,
        )

    prompt = arguments.prompt or text[cut:][:40]
    key = jax.random.key(arguments.seed)
    sampled = sample(frozen, jnp.array([codes[c] for c in prompt]), key, arguments.sample)
    passage = prompt + "".join(alphabet[code] for code in sampled.tolist())
    encoding = sys.stdout.encoding  # which may lack some of the text's characters
    print("\n" + passage.encode(encoding, "replace").decode(encoding))
    return bits, baseline


if __name__ == "__main__":
    main()
