"""Clamps an op's finished gradients."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def with_clipped_gradients(op: Callable[..., Any], limit: float, *operands: Any) -> Any:
    """Calls `op(*operands)`, and clamps the gradient of every operand to `[-limit, limit]`.

    It wraps the whole op, and not each operand, so that `vmap` clips each member's gradient even
    for an operand that is not mapped.
    """
    return op(*operands)


def _forward(op: Callable[..., Any], limit: float, *operands: Any) -> tuple[Any, Any]:
    return jax.vjp(op, *operands)


def _backward(op: Callable[..., Any], limit: float, pull_back: Any, cotangents: Any) -> Any:
    def clip(gradient: Any) -> Any:
        if gradient.dtype == jax.dtypes.float0:
            return gradient
        with np.errstate(over="ignore"):
            bound = np.array(limit, gradient.dtype)
        if float(bound) > limit:  # The dtype rounded it up.
            bound = np.nextafter(bound, np.zeros_like(bound))
        return jnp.clip(gradient, -bound, bound)

    return jax.tree.map(clip, pull_back(cotangents))


with_clipped_gradients.defvjp(_forward, _backward)
