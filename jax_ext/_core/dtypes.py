"""The dtypes that a call computes and returns in."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._core.checks import COMPLEX_DTYPES, FLOAT_DTYPES


def data_dtype(*inputs: Array | np.ndarray) -> np.dtype:
    """The promoted dtype of per-step data, in which integers count as float32."""
    floats = [x if x.dtype in FLOAT_DTYPES + COMPLEX_DTYPES else np.float32 for x in inputs]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*floats)


def state_dtype(*operands: Array | None) -> np.dtype:
    """Complex if an operand is. Double precision if one is that is not a Python scalar."""
    types = [jax.typeof(operand) for operand in operands if operand is not None]
    doubles = [x for x in types if x.dtype in (np.float64, np.complex128)]
    dtype = np.dtype(
        np.float32 if all(x.weak_type and x.ndim == 0 for x in doubles) else np.float64
    )
    return complex_if_any(dtype, *(x.dtype for x in types))


def complex_if_any(dtype: np.dtype, *others: np.dtype) -> np.dtype:
    """`dtype`, or the narrowest complex type that holds it."""
    if not any(other in COMPLEX_DTYPES for other in others):
        return dtype
    return np.dtype(np.complex128 if dtype in (np.float64, np.complex128) else np.complex64)
