"""Continues a prompt with a Mamba language model, from a folder in Hugging Face's format.

The folder has config.json, tokenizer.json and the weights as .safetensors, as `save_pretrained`
writes them for a `MambaForCausalLM` and its tokenizer. The prompt is one call, and each new token
is one more, from the carry.
"""

import argparse
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from mamba_model import Carry, FolderError, MambaModel, load


@functools.partial(jax.jit, donate_argnums=1)
def next_token(
    model: MambaModel, carry: Carry, tokens: Array, key: Array, temperature: float
) -> tuple[Carry, Array]:
    """`tokens` is `[T]`, and the new one `[1]`."""
    carry, features = model(carry, tokens)
    logits = model.logits(features[-1:])
    # The largest of these is a draw from softmax(logits / temperature).
    return carry, jnp.argmax(logits + temperature * jax.random.gumbel(key, logits.shape), -1)


def generate(
    model: MambaModel, prompt: list[int], count: int, temperature: float = 0, seed: int = 0
) -> Iterator[int]:
    """Stops early where the model ends the text."""
    carry, tokens = model.initialize_carry(), jnp.array(prompt)
    for turn in range(count):
        key = jax.random.fold_in(jax.random.key(seed), turn)
        carry, tokens = next_token(model, carry, tokens, key, temperature)
        if (token := tokens.item()) in model.last_tokens:
            return
        yield token


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    for name in ("tokens", "temperature", "seed"):
        if not 0 <= getattr(arguments, name) < 2**31:
            parser.error(f"--{name} must be at least 0 and below 2**31")
    try:
        arguments.prompt.encode()
    except UnicodeEncodeError:
        parser.error(f"the prompt must be text in {sys.getfilesystemencoding()}")
    try:
        model, tokenizer = load(arguments.folder)
    except FolderError as error:
        sys.exit(f"error: {error}")
    if not (prompt := tokenizer.encode(arguments.prompt).ids):
        parser.error("the prompt must have at least one token")
    added = generate(model, prompt, arguments.tokens, arguments.temperature, arguments.seed)
    print(tokenizer.decode([*prompt, *added]))


if __name__ == "__main__":
    main()
