"""The Gaussian-mixture potential as a layer."""

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer
from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._core.checks import Implementation
from jax_ext._core.dtypes import state_dtype
from jax_ext._native import MAX_COMPONENTS
from jax_ext._potential.api import gmm_potential
from jax_ext.nnx._initial_values import check_sources
from jax_ext.nnx._inputs import in_dtype


class GMMPotential(nnx.Module):
    """`jax_ext.gmm_potential` with its parameters.

    They are `logits`, `[features, components]`, whose softmax is the weights; `mu`, `[components]`;
    and `log_sigma`, `[features]`. To keep one fixed, leave it out of the optimiser's filter.

    Args:
        features: The number of channels.
        components: The number of Gaussians in each channel's mixture, from 1 to 4096.
        channel_axis: The axis of the inputs that holds the channels.
        logits_init: Initialises the logits. By default all weights are equal.
        mu_init: Initialises the means. By default they are evenly spaced over [-1, 1].
        sigma_init: Initialises sigma itself. By default it is the spacing of the default means.
        dtype: The dtype of inputs and outputs. By default the inputs keep theirs.
        param_dtype: The dtype of the parameters.
        implementation: As for `jax_ext.indrnn`.
        rngs: The `params` stream.
    """

    def __init__(
        self,
        features: int,
        components: int,
        *,
        channel_axis: int = -1,
        logits_init: Initializer = nnx.initializers.zeros,
        mu_init: Initializer | None = None,
        sigma_init: Initializer | None = None,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        implementation: Implementation = None,
        rngs: nnx.Rngs,
    ) -> None:
        checks.implementation(implementation)
        self.features = checks.size("features", features)
        self.components = checks.size("components", components, least=1, most=MAX_COMPONENTS)
        self.channel_axis = checks.integer("channel_axis", channel_axis)
        self.dtype = checks.float_dtype("dtype", dtype)
        self.param_dtype = param_dtype
        self.implementation = implementation

        grid = jnp.linspace(-1, 1, components) if components > 1 else jnp.zeros(1)
        if mu_init is None:
            mu_init = nnx.initializers.constant(grid)
        if sigma_init is None:
            sigma_init = nnx.initializers.constant(2 / max(components - 1, 2))
        check_sources(rngs, logits_init=logits_init, mu_init=mu_init, sigma_init=sigma_init)
        self.logits = nnx.Param(logits_init(rngs.params(), (features, components), param_dtype))
        self.mu = nnx.Param(mu_init(rngs.params(), (components,), param_dtype))
        self.log_sigma = nnx.Param(sigma_init(rngs.params(), (features,), param_dtype))
        # Only now, since an initialiser may wrap its values in metadata.
        self.log_sigma.set_value(jnp.log(self.log_sigma[...]))

    @property
    def weight(self) -> Array:
        return jax.nn.softmax(_widened(self.logits[...]))

    @property
    def sigma(self) -> Array:
        return jnp.exp(_widened(self.log_sigma[...]))

    def __call__(self, inputs: ArrayLike, sigma: ArrayLike | None = None) -> tuple[Array, Array]:
        """Returns `(f, f_prime)`. A `sigma`, `[C]` or `[C, K]`, takes the place of the layer's."""
        inputs = checks.real_array("inputs", inputs)
        axis = checks.axis("channel_axis", self.channel_axis, "inputs", inputs.shape)
        if inputs.shape[axis] != self.features:
            raise ValueError(
                f"inputs must have {self.features} features on axis {axis}, "
                f"got shape {inputs.shape}"
            )
        return gmm_potential(
            in_dtype(inputs, self.dtype),
            self.weight,
            self.mu[...],
            self.sigma if sigma is None else sigma,
            channel_axis=axis,
            implementation=self.implementation,
        )


def _widened(parameter: Array) -> Array:
    """In 16 bits, small weights would round to 0."""
    return parameter.astype(state_dtype(parameter))
