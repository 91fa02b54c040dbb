"""Serves a small language model by continuous batching.

Requests of different lengths arrive and leave. Each call packs one row: the next character of
every request that is decoding, then as much of the waiting prompts as fits. Each request keeps its
state in an entry of the carry. No shape ever changes, so one compiled program serves them all.
"""

import argparse
import collections
import dataclasses
import functools
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

import char_lm
import text_data
from blocks import Carry
from char_lm import LanguageModel

LONGEST = 120
"""Of the prompts, and of what is generated from them."""


@dataclasses.dataclass(eq=False)
class Request:
    seed: int
    arrival: int
    """The number of calls before it."""
    tokens: list[int]
    """The prompt, and then what has been generated."""
    length: int
    """The tokens that it has when it is done."""
    consumed: int = 0


class Batch(NamedTuple):
    """One packed row, and what a call needs to know of each entry."""

    tokens: np.ndarray
    ids: np.ndarray
    is_new: np.ndarray
    last_steps: np.ndarray
    seeds: np.ndarray
    positions: np.ndarray


def drawn(logits: Array, seed: ArrayLike, position: ArrayLike) -> Array:
    """A request's draws do not depend on what shares its calls."""
    key = jax.random.fold_in(jax.random.key(seed), position)
    return jax.random.categorical(key, logits / char_lm.TEMPERATURE)


@functools.partial(jax.jit, donate_argnums=1)
def advance(model: LanguageModel, carry: Carry, batch: Batch) -> tuple[Carry, Array]:
    """The next carry, and the token that follows each entry's last."""
    carry, logits = model(
        carry,
        jnp.asarray(batch.tokens),
        segment_ids=batch.ids,
        num_segments=len(batch.is_new),
        reset_carry=batch.is_new,
    )
    return carry, jax.vmap(drawn)(logits[batch.last_steps], batch.seeds, batch.positions)


def packed(active: dict[int, Request], slots: int, budget: int) -> Batch:
    """Counts the tokens that it takes as consumed. Those with the fewest left go first."""
    tokens, ids = np.zeros(budget, np.int32), np.full(budget, -1, np.int32)
    batch, used = Batch(tokens, ids, np.zeros(slots, bool), *np.zeros((3, slots), np.int32)), 0
    for slot, request in sorted(active.items(), key=lambda x: len(x[1].tokens) - x[1].consumed):
        taken = request.tokens[request.consumed :][: budget - used]
        tokens[used : used + len(taken)], ids[used : used + len(taken)] = taken, slot
        batch.is_new[slot] = request.consumed == 0
        used, request.consumed = used + len(taken), request.consumed + len(taken)
        batch.last_steps[slot], batch.seeds[slot] = used - 1, request.seed
        batch.positions[slot] = request.consumed
    return batch


def serve(
    model: LanguageModel, requests: Sequence[Request], slots: int, budget: int
) -> Iterator[int]:
    """Completes the requests' tokens, and yields how many requests each call served."""
    waiting, active = collections.deque(requests), dict[int, Request]()
    carry, calls = model.initialize_carry(slots), 0
    while waiting or active:
        for slot in set(range(slots)) - active.keys():
            if waiting and (waiting[0].arrival <= calls or not active):
                active[slot] = waiting.popleft()
        carry, following = advance(model, carry, packed(active, slots, budget))
        yield len(active)
        for slot, token in enumerate(following.tolist()):
            if (request := active.get(slot)) and request.consumed == len(request.tokens):
                request.tokens.append(token)
                if len(request.tokens) == request.length:
                    del active[slot]
        calls += 1


@jax.jit
def step(
    model: LanguageModel, carry: Carry, token: int, seed: int, position: int
) -> tuple[Carry, Array]:
    carry, logits = model(carry, jnp.full((1, 1), token))
    return carry, drawn(logits[0, 0], seed, position)


def alone(model: LanguageModel, request: Request) -> list[int]:
    """Its tokens, a step at a time and with nothing beside it."""
    tokens, carry = list(request.tokens), model.initialize_carry(1)
    for position in range(1, request.length):
        carry, token = step(model, carry, tokens[position - 1], request.seed, position)
        if position == len(tokens):
            tokens.append(int(token))
    return tokens


def draw_requests(text: np.ndarray, count: int) -> list[Request]:
    rng, requests = np.random.default_rng(0), []
    for seed, arrival in enumerate(rng.poisson(2, count).cumsum().tolist()):
        prompt, more = rng.integers(1, LONGEST + 1, 2).tolist()
        start = rng.integers(len(text) - prompt)
        requests.append(Request(seed, arrival, text[start:][:prompt].tolist(), prompt + more))
    return requests


def trained(cell: str, text: np.ndarray, symbols: int, steps: int) -> LanguageModel:
    recipe = dataclasses.replace(char_lm.SMALL, steps=steps)
    model = LanguageModel(symbols, recipe, None, nnx.Rngs(0), cell)
    *_, (_, bits) = char_lm.train(model, recipe, char_lm.chunks(text, recipe))
    print(f"{cell}: {bits:.2f} bits per character after {steps} steps of training", flush=True)
    return nnx.view(model, deterministic=True)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=char_lm.STACKS, default="mamba", help="default: mamba")
    counts = {
        "steps": (200, "of training"),
        "requests": (100, "to serve"),
        "slots": (32, "the most requests at once"),
        "budget": (128, "the tokens in each call"),
    }
    for name, (default, meaning) in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    arguments = parser.parse_args(argv)
    for name in counts:
        if (value := getattr(arguments, name)) < 1:
            parser.error(f"--{name} must be at least 1, got {value}")
    return arguments


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    alphabet, text = np.unique(list(text_data.shakespeare()), return_inverse=True)
    model = trained(arguments.cell, text.astype(np.int32), len(alphabet), arguments.steps)
    requests, again = (draw_requests(text, arguments.requests) for _ in range(2))
    generated = sum(request.length - len(request.tokens) for request in requests)
    sizes = arguments.slots, arguments.budget

    # A GPU's faster products round by a call's shape, which would change some draws.
    with jax.default_matmul_precision("highest"):
        next(serve(model, draw_requests(text, 1), *sizes))
        alone(model, again[0])
        with jax.no_tracing():  # So nothing can be compiled again.
            start = time.perf_counter()
            served = list(serve(model, requests, *sizes))
            middle = time.perf_counter()
            expected = [alone(model, request) for request in again]
            end = time.perf_counter()

    prompt = len(again[0].tokens)
    first = "".join(alphabet[requests[0].tokens])
    print(f"The first prompt: {first[:prompt]!a}\nIt goes on:       {first[prompt:]!a}")
    print(
        f"{len(requests)} requests in {len(served)} calls, with up to {max(served)} at once: "
        f"{generated / (middle - start):,.0f} generated tokens a second, "
        f"against {generated / (end - middle):,.0f} for one request and step at a time"
    )
    if wrong := [x.seed for x, own in zip(requests, expected, strict=True) if x.tokens != own]:
        sys.exit(f"error: these requests differ from what they give alone: {wrong}")
    print("Each request's tokens are those that it gives alone.")


if __name__ == "__main__":
    main()
