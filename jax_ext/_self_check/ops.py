"""One call of each op on its kernels, beside the same call in plain JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, Device

import jax_ext

# Of values and of gradients, as docs/api.md promises for float32.
_TOLERANCES = (1e-5, 1e-4)
# Long enough that a GPU cuts time into tiles.
_BATCH, _STEPS, _CHANNELS = 3, 1500, 24

_Draw = Callable[[np.random.Generator], np.ndarray]


def _uniform(*shape: int, low: float = -1, high: float = 1) -> _Draw:
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def _steps(blocks: int = 1, low: float = -1) -> _Draw:
    return _uniform(_BATCH, _STEPS, blocks * _CHANNELS, low=low)


def _away_from_zero(rng: np.random.Generator) -> np.ndarray:
    """With a small `u` this avoids ReLU's kink, where rounding decides a whole gradient."""
    x = _steps()(rng)
    return x + np.sign(x)


def _in_the_unit_disc(rng: np.random.Generator) -> np.ndarray:
    return (0.9 * np.exp(1j * rng.uniform(0, np.pi, _CHANNELS))).astype(np.complex64)


def _padded(op: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return functools.partial(op, seq_lengths=np.array([_STEPS, 777, 0], np.int32), **options)


def _own_cell(xs: Array, decay: Array, **options: Any) -> Any:
    def step(state: tuple[Array, Array], x: Array) -> tuple[Any, Array]:
        h = jnp.tanh(decay[None] * state[0] + x - state[1])
        return (h, 0.5 * state[1] + 0.1 * h), h

    zeros = jnp.zeros((_BATCH, _CHANNELS), xs.dtype)
    return jax_ext.scan(step, (zeros, zeros), xs, time_major=False, **options)


CALLS: dict[str, tuple[Callable[..., Any], Sequence[_Draw]]] = {
    "scan": (_padded(_own_cell), [_steps(), _uniform(_CHANNELS)]),
    "indrnn": (_padded(jax_ext.indrnn), [_away_from_zero, _uniform(_CHANNELS, low=0, high=0.3)]),
    "indrnn (tanh)": (_padded(jax_ext.indrnn, activation="tanh"), [_steps(), _uniform(_CHANNELS)]),
    "linear_scan": (jax_ext.linear_scan, [_steps(), _steps()]),
    "linear_scan (complex)": (jax_ext.linear_scan, [_in_the_unit_disc, _steps()]),
    "forget_mult": (_padded(jax_ext.forget_mult, reverse=True), [_steps(), _steps(low=0)]),
    "qrnn_pool": (_padded(jax_ext.qrnn_pool), [_steps(3)]),
    "sru": (jax_ext.sru, [_steps(3), _steps(), _uniform(2, _CHANNELS), _uniform(2, _CHANNELS)]),
    "min_gru": (_padded(jax_ext.min_gru), [_steps(2)]),
    "rg_lru": (_padded(jax_ext.rg_lru), [_steps(), _steps(2), _uniform(_CHANNELS, low=-4)]),
    "selective_scan": (
        _padded(jax_ext.selective_scan, delta_softplus=True),
        [_steps(), _steps(), _uniform(_CHANNELS, 6, high=0), *[_uniform(_BATCH, _STEPS, 6)] * 2],
    ),
    "row_conv": (_padded(jax_ext.row_conv), [_steps(), _uniform(9, _CHANNELS)]),
    "causal_conv": (
        functools.partial(jax_ext.causal_conv, activation="silu"),
        [_steps(), _uniform(4, _CHANNELS), _uniform(_CHANNELS)],
    ),
    "gmm_potential": (
        jax_ext.gmm_potential,
        [_steps(), _uniform(_CHANNELS, 7, low=0.1), _uniform(7), _uniform(_CHANNELS, low=0.3)],
    ),
}


def check(name: str, device: Device) -> tuple[bool, str]:
    """Whether the kernels agree with plain JAX, and their errors or why they did not run."""
    op, draws = CALLS[name]
    rng = np.random.default_rng(0)
    operands = [draw(rng) for draw in draws]
    try:
        with jax.numpy_dtype_promotion("standard"):
            placed = jax.device_put(operands, device)
            ours, plain = (
                jax.device_get(_both_passes(op, way, placed)) for way in ("kernel", "xla")
            )
    except Exception as error:  # Whatever stops one op, the others are still worth checking.
        return False, f"{type(error).__name__}: {error}"
    errors = [_worst_error(*pair) for pair in zip(ours, plain, strict=True)]
    passed = all(error <= most for error, most in zip(errors, _TOLERANCES, strict=True))
    return passed, "  ".join(f"{error:.1e}" for error in errors)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _both_passes(op: Callable[..., Any], implementation: str, operands: Sequence[Any]) -> Any:
    values, pull_back = jax.vjp(functools.partial(op, implementation=implementation), *operands)
    return values, pull_back(jax.tree.map(jax.lax.cos, values))


def _worst_error(ours: Any, plain: Any) -> float:
    """NaN if any array has one."""
    errors = jax.tree.map(lambda x, y: np.linalg.norm(x - y) / np.linalg.norm(y), ours, plain)
    return float(np.max(jax.tree.leaves(errors)))
