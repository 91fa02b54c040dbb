"""The peers of the selective scan. Each yields its settings, of which the best counts."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jax_ext
from cases.selective_cases import TARGETS, USUAL
from harness import timing
from harness.case import Case
from harness.contender import Contender, Peers, from_torch, gpu_module, of_jax, of_torch, to_torch

CHUNK = 64


def _with_every_state(states: Callable[[Array, Array], Array], *operands: Array) -> Array:
    """`states` runs `h' = decay·h + drive` along the second axis of three."""
    x, delta, a, b, c, d, z, bias = (each.astype("float32") for each in operands)
    with jax.numpy_rank_promotion("allow"):
        delta = jax.nn.softplus(delta + bias)
        terms = jnp.exp(delta[..., None] * a), (delta * x)[..., None] * b[:, :, None]
        h = states(*(each.reshape(*x.shape[:2], -1) for each in terms)).reshape(terms[0].shape)
        y = ((h * c[:, :, None]).sum(-1) + d * x) * jax.nn.silu(z)
    return y.astype(operands[0].dtype)


def linear_scan(_: Case) -> Iterator[Contender]:
    yield of_jax(functools.partial(_with_every_state, jax_ext.linear_scan))


def associative_scan(_: Case) -> Iterator[Contender]:
    def composed(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
        return late[0] * early[0], late[0] * early[1] + late[1]

    def states(decay: Array, drive: Array) -> Array:
        return lax.associative_scan(composed, (decay, drive), axis=1)[1]

    yield of_jax(functools.partial(_with_every_state, states))


def _in_chunks(*operands: Array) -> Array:
    x, delta, a, b, c, d, z, bias = (each.astype("float32") for each in operands)
    (rows, steps, channels), size = x.shape, math.gcd(x.shape[1], CHUNK)

    def step(h: Array, own: tuple[Array, ...]) -> tuple[Array, Array]:
        x, delta, b, c = own
        h = jnp.exp(delta[..., None] * a[None]) * h + (delta * x)[..., None] * b[:, None]
        return h, (h * c[:, None]).sum(-1)

    inputs = x, jax.nn.softplus(delta + bias[None, None]), b, c
    chunks = tuple(each.swapaxes(0, 1).reshape(steps // size, size, rows, -1) for each in inputs)
    chunk = jax.checkpoint(functools.partial(lax.scan, step))
    y = lax.scan(chunk, jnp.zeros((rows, *a.shape)), chunks)[1].reshape(steps, rows, channels)
    return ((y.swapaxes(0, 1) + d[None, None] * x) * jax.nn.silu(z)).astype(operands[0].dtype)


def lax_scan(_: Case) -> Iterator[Contender]:
    """It recomputes each chunk of steps."""
    yield of_jax(_in_chunks, clock=timing.wall_time)


def mamba_ssm(_: Case) -> Iterator[Contender]:
    """On data that is already `[B, D, T]`."""
    module = gpu_module("mamba_ssm.ops.selective_scan_interface")

    def turned(arrays: Any) -> Any:
        return jax.tree.map(lambda x: x.mT if x.ndim == 3 else x, arrays)

    yield of_torch(
        functools.partial(module.selective_scan_fn, delta_softplus=True),
        prepare=lambda inputs: to_torch(*turned(inputs[:2])),
        restore=lambda results: turned(from_torch(results)),
    )


IN_JAX: Peers = {"lax.scan": lax_scan, "associative_scan": associative_scan}


def peers_of(case: Case) -> Peers:
    if jax.default_backend() == "cpu":
        return IN_JAX
    if case.option or case.shape_name not in TARGETS:
        return {}
    if (case.shape_name, case.dtype) != (USUAL, "bfloat16"):
        return {"mamba_ssm": mamba_ssm}
    return IN_JAX | {"linear_scan": linear_scan, "mamba_ssm": mamba_ssm}
