"""The Gaussian-mixture potential and its derivative."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks, derivative
from jax_ext._core.checks import Implementation
from jax_ext._core.dtypes import data_dtype, state_dtype
from jax_ext._native import MAX_COMPONENTS
from jax_ext._potential.passes import PotentialPass
from jax_ext._potential.saturation import with_saturating_gradients
from jax_ext._sharding.operands import sharded_like


def gmm_potential(
    x: ArrayLike,
    weight: ArrayLike,
    mu: ArrayLike,
    sigma: ArrayLike,
    *,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> tuple[Array, Array]:
    """The negative log-density of a Gaussian mixture for each channel, and its derivative in x.

        f(x) = -log Σ_k weight[c, k] · exp(-(x - mu[k])² / (2·sigma[c]²)) / (sqrt(2π)·sigma[c])

    Both results are differentiable in all four operands. A channel whose weights are all zero has
    `f = inf`, `f_prime = 0` and zero gradients. One with a negative weight, a sigma that is not
    positive, or a parameter that is not finite, gives NaN.

    Args:
        x: Any rank, with C channels on `channel_axis`. No layout is transposed in memory.
        weight: `[C, K]`, with K from 1 to 4096. They need not sum to 1, and may be exactly 0. If
            one is 0 or vanishes beside the largest, its gradient saturates where it would overflow.
        mu: The means, `[K]` or `[C, K]`, in any order. A GPU is fastest when they are sorted.
        sigma: The standard deviations, `[C]` or `[C, K]`.
        channel_axis: The axis of `x` that holds the channels.
        implementation: As for `jax_ext.indrnn`.

    Returns:
        `(f, f_prime)`, both with the shape and dtype of `x`.

    Example:
        >>> f, f_prime = gmm_potential(jnp.array([100.0]), [[0, 1]], [5, 0], [1])
        >>> round(f.item(), 2), round(f_prime.item(), 2)
        (5000.92, 100.0)
    """
    checks.implementation(implementation)
    x, weight = checks.real_array("x", x), checks.real_array("weight", weight)
    mu, sigma = checks.real_array("mu", mu), checks.real_array("sigma", sigma)
    channel_axis = checks.axis("channel_axis", channel_axis, "x", x.shape)
    channels = x.shape[channel_axis]
    if weight.ndim != 2 or weight.shape[0] != channels:
        raise ValueError(
            f"weight must have shape [C, K] for the {channels} channels on axis {channel_axis} of "
            f"x, got {weight.shape}. channel_axis says which axis of x has the channels"
        )
    components = weight.shape[1]
    if not (isinstance(components, int) and 1 <= components <= MAX_COMPONENTS):
        raise ValueError(
            f"weight must have from 1 to {MAX_COMPONENTS} components on its last axis, "
            f"got {components}"
        )
    for name, value, axis, size in (("mu", mu, "K", components), ("sigma", sigma, "C", channels)):
        if value.shape not in ((size,), weight.shape):
            raise ValueError(
                f"{name} must have shape {(size,)} or {weight.shape} ([{axis}] or [C, K]), "
                f"got {value.shape}"
            )
    return _potential(channel_axis, implementation, x, weight, mu, sigma)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _potential(
    channel_axis: int, implementation: Implementation, x: Array, *mixture: Array
) -> tuple[Array, Array]:
    op = functools.partial(_evaluate, channel_axis, implementation)
    return sharded_like(x, (list(range(x.ndim)),) * 2, op, x, *mixture)


def _evaluate(
    channel_axis: int,
    implementation: Implementation,
    x: Array,
    weight: Array,
    mu: Array,
    sigma: Array,
) -> tuple[Array, Array]:
    data, state = data_dtype(x), state_dtype(x, weight, mu, sigma)
    spec = PotentialPass(
        components=weight.shape[1],
        group_axes=(channel_axis,),
        # A score is a product with f', which can leave float16's range where the score does not.
        data_dtype=state if data == jnp.float16 else data,
        state_dtype=state,
        results=("f", "f_prime"),
        implementation=implementation,
    )
    parameters = {
        "weight": with_saturating_gradients(weight),
        "mu": mu if mu.ndim == 2 else mu[None],
        "sigma": sigma if sigma.ndim == 2 else sigma[:, None],
    }
    other_axes = [axis for axis in range(x.ndim) if axis != channel_axis]
    operands = {"x": x.astype(spec.data_dtype)[..., None]} | {
        name: jnp.expand_dims(value.astype(spec.state_dtype), other_axes)
        for name, value in parameters.items()
    }
    results = derivative.run(spec, operands)
    return results["f"][..., 0].astype(data), results["f_prime"][..., 0].astype(data)
