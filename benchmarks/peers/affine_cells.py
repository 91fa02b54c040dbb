"""The affine cells as users write them around a linear scan, in JAX or PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Library(NamedTuple):
    numpy: Any
    """`jax.numpy` or `torch`, for the functions that both name alike."""
    sigmoid: Callable[..., Any]
    softplus: Callable[..., Any]
    split: Callable[[Any, int], Any]
    is_first: Callable[[Any], Any]
    """Bools that broadcast against data, and mark its first step."""


def in_jax(time_axis: int) -> Library:
    return Library(
        jnp,
        jax.nn.sigmoid,
        jax.nn.softplus,
        lambda x, blocks: jnp.split(x, blocks, axis=-1),
        lambda x: jax.lax.broadcasted_iota("int32", x.shape, time_axis) == 0,
    )


def in_torch(torch: Any) -> Library:
    return Library(
        torch,
        torch.sigmoid,
        torch.nn.functional.softplus,
        lambda x, blocks: x.chunk(blocks, -1),
        lambda x: torch.arange(x.shape[1], device=x.device)[:, None] == 0,
    )


def coefficients(op: str, library: Library, *operands: Any) -> tuple[Any, ...]:
    """`a` and `b` of `h' = a·h + b`, and then the output's gate, if there is one."""
    numpy, sigmoid, softplus, split, is_first = library
    match op, operands:
        case "linear_scan", (a, b):
            return a, b
        case "complex_scan", (a, b):
            return numpy.broadcast_to(a, b.shape), b
        case "forget_mult", (x, f):
            return 1 - f, f * x
        case "qrnn_pool", (gates,):
            z, f, o = split(gates, 3)
            return sigmoid(-f), sigmoid(f) * numpy.tanh(z), sigmoid(o)
        case "min_gru", (gates,):
            z, g = split(gates, 2)
            return sigmoid(-g), sigmoid(g) * z
        case "rg_lru", (x, gates, a_param):
            r, i = split(sigmoid(gates), 2)
            log_a = -8 * r * softplus(a_param)[None, None]
            scale = numpy.where(is_first(x), 1, numpy.sqrt(-numpy.expm1(2 * log_a)))
            return numpy.exp(log_a), scale * i * x
    raise ValueError(f"{op} is not an affine cell")


def scanned(scan: Callable[[Any, Any], Any], a: Any, b: Any, gate: Any = None) -> Any:
    return scan(a, b) if gate is None else gate * scan(a, b)
