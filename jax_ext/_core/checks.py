"""Argument checks. Each error names the argument, what was expected and what came."""

import contextlib
import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]
Implementation = Literal["kernel", "xla"] | None

FLOAT_DTYPES = tuple(map(np.dtype, (jnp.float32, jnp.bfloat16, jnp.float16, jnp.float64)))
COMPLEX_DTYPES = tuple(map(np.dtype, (jnp.complex64, jnp.complex128)))
_FLOAT_NAMES = "float32, bfloat16, float16 or float64"


def array(name: str, value: Any) -> Array:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{name} must not be a masked array, since JAX has no masks. Pass {name}.filled(0), "
            "and mark missing steps with seq_lengths or segment_ids"
        )
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        raise TypeError(
            f"{name} must have this machine's byte order, got a big-endian array ({value.dtype}). "
            f"Pass {name}.astype({value.dtype.name!r})"
        )
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must be a numeric array, got {reprlib.repr(value)}") from error


def real_array(name: str, value: Any) -> Array:
    result = array(name, value)
    if not _is_real(result):
        raise TypeError(f"{name} must have dtype {_FLOAT_NAMES}, got {result.dtype}")
    return result


def real_or_complex_array(name: str, value: Any) -> Array:
    result = array(name, value)
    if not (_is_real(result) or result.dtype in COMPLEX_DTYPES):
        raise TypeError(f"{name} must be complex, or have dtype {_FLOAT_NAMES}, got {result.dtype}")
    return result


def _is_real(value: Array) -> bool:
    return value.dtype in FLOAT_DTYPES or _is_integer(value) or value.dtype == bool


def zoneout_mask(value: Any, output_shape: Shape) -> Array:
    name = "zoneout_mask"
    mask = array(name, value)
    if _is_integer(mask) and mask.ndim == 0 and jax.typeof(mask).weak_type:
        mask = mask * 1.0  # a Python 0 or 1
    if not (mask.dtype in FLOAT_DTYPES or mask.dtype == bool):
        raise TypeError(f"{name} must have dtype bool, {_FLOAT_NAMES}, got {mask.dtype}")
    broadcasts(name, mask, output_shape, "the output's shape")
    return mask


def bool_array(name: str, value: Any) -> Array:
    result = array(name, value)
    if result.dtype != bool:
        raise TypeError(f"{name} must have dtype bool, got {result.dtype}")
    return result


def integer_array(name: str, value: Any, *, saturate: bool = False) -> Array:
    """Host integers that JAX would wrap around are refused, or saturated where that is harmless."""
    if not isinstance(value, jax.Array | np.ndarray):
        with contextlib.suppress(TypeError, ValueError):  # traced, or reported below
            on_host = np.asarray(value)
            if on_host.size == 0:
                on_host = on_host.astype(np.int64)
            value = on_host if _is_integer(on_host) else value
    if isinstance(value, np.ndarray) and _is_integer(value):
        limits = jnp.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
        clipped = np.clip(value, limits.min, limits.max)
        if not saturate and np.any(clipped != value):
            raise ValueError(
                f"{name} must fit in {limits.dtype} unless jax_enable_x64 is on, "
                f"got values from {value.min()} to {value.max()}"
            )
        value = clipped
    result = array(name, value)
    if not _is_integer(result):
        raise TypeError(f"{name} must have an integer dtype, got {result.dtype}")
    return result


def _is_integer(value: Array | np.ndarray) -> bool:
    return jnp.issubdtype(value.dtype, jnp.integer)


def float_dtype(name: str, value: Any) -> Any:
    """A layer's dtype as given, or `None`."""
    with contextlib.suppress(TypeError):  # reported below
        if value is None or np.dtype(value) in FLOAT_DTYPES:
            return value
    raise TypeError(f"{name} must be {_FLOAT_NAMES}, or None, got {value!r}")


def shape(name: str, value: Array, expected: Shape, meaning: str) -> None:
    if value.shape != expected:
        raise ValueError(f"{name} must have shape {expected} ({meaning}), got {value.shape}")


def broadcasts(name: str, value: Array, target: Shape, meaning: str) -> None:
    if not fits(value.shape, target):
        raise ValueError(f"{name} must broadcast to {target} ({meaning}), got shape {value.shape}")


def fits(shape: Shape, target: Shape) -> bool:
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in sizes)


def choice(name: str, value: Any, options: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def implementation(value: Any) -> None:
    choice("implementation", value, (None, "kernel", "xla"))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a static bool, got {value!r}")
    return bool(value)


def number(name: str, value: Any) -> float:
    if isinstance(value, Array | np.ndarray) and not isinstance(value, jax.core.Tracer):
        value = value.item() if value.ndim == 0 else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a static number, got {value!r}")
    return float(value)


def bound(name: str, value: Any) -> float | None:
    """A limit above 0, or `None` for no limit, which infinity means too."""
    if value is None:
        return None
    limit = number(name, value)
    if not limit > 0:
        raise ValueError(f"{name} must be above 0, or None for no limit, got {value!r}")
    return None if limit == math.inf else limit


def probability(name: str, value: Any) -> float:
    chance = number(name, value)
    if not 0 <= chance <= 1:
        raise ValueError(f"{name} must be a probability from 0 to 1, got {value!r}")
    return chance


def integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a static integer, got {value!r}")
    return int(value)


def axis(name: str, value: Any, array_name: str, array_shape: Shape) -> int:
    """An axis of an array, counted from the front."""
    if not -len(array_shape) <= integer(name, value) < len(array_shape):
        raise ValueError(
            f"{name} must be an axis of {array_name}, which has shape {array_shape}, got {value}"
        )
    return int(value) % len(array_shape)


def size(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if not jax.export.is_symbolic_dim(value):
        if integer(name, value) < least:
            raise ValueError(f"{name} must be at least {least}, got {value}")
        if value > most:
            raise ValueError(f"{name} must be at most {most}, got {value}")
    return value
