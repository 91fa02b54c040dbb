"""The peers of the potential. Each yields its settings, of which the best counts."""

import math
import multiprocessing
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from harness import timing
from harness.case import Case
from harness.contender import (
    Contender,
    Peers,
    Skipped,
    from_torch,
    gpu_module,
    of_jax,
    of_torch,
    to_torch,
)

COMPILE_SECONDS = 30


def _as_an_axis(xp: Any, x: Any, weight: Any, mu: Any, sigma: Any) -> tuple[Any, Any]:
    """The potential of `[B, C, H, W]` as users write it, in `jax.numpy` or in PyTorch."""
    sigma = sigma[None, :, None, None, None]
    z = (x[..., None] - mu[None, None, None, None]) / sigma
    logits = xp.log(weight[None, :, None, None] / sigma / math.sqrt(math.tau)) - z * z / 2
    log_sum = xp.logsumexp(logits, -1) if xp is not jnp else jax.nn.logsumexp(logits, -1)
    return -log_sum, (xp.exp(logits - log_sum[..., None]) * z / sigma).sum(-1)


def _jax_op(*operands: Array) -> tuple[Array, Array]:
    return _as_an_axis(jnp, *operands)


def _compile(case: Case) -> None:
    jax.jit(of_jax(_jax_op).both).lower(*jax.eval_shape(lambda: case.inputs(0))).compile()


def components_as_an_axis(case: Case) -> Iterator[Contender]:
    """XLA's GPU compiler can take minutes over this, so another process tries it first."""
    if jax.default_backend() == "gpu":
        trial = multiprocessing.get_context("spawn").Process(target=_compile, args=(case,))
        trial.start()
        trial.join(COMPILE_SECONDS)
        if trial.is_alive():
            trial.kill()
            raise Skipped(f"not compiled after {COMPILE_SECONDS} s")
    yield of_jax(_jax_op)


def plain_jax_loop(case: Case) -> Iterator[Contender]:
    """Our own `implementation="xla"`, a `lax.scan` over the components."""
    yield of_jax(case.function("xla"), clock=timing.wall_time)


def torch_compile(case: Case) -> Iterator[Contender]:
    torch = gpu_module("torch")
    yield of_torch(
        torch.compile(lambda *operands: _as_an_axis(torch, *operands), dynamic=False),
        prepare=lambda inputs: to_torch(*inputs[:2]),
        restore=from_torch,
    )


def peers_of(case: Case) -> Peers:
    # On a CPU, the images would take plain JAX minutes and over 10 GB.
    if case.option or (jax.default_backend(), case.shape_name) == ("cpu", "images"):
        return {}
    return {
        "JAX, K as an axis": components_as_an_axis,
        "JAX loop": plain_jax_loop,
        "torch.compile": torch_compile,
    }
