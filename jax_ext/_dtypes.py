"""The dtypes that a call computes and returns in."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ext._checks import FLOAT_DTYPES


def data_dtype(*inputs: Array) -> np.dtype:
    """The promoted dtype of per-step data, in which integers count as float32."""
    floats = [x if x.dtype in FLOAT_DTYPES else np.float32 for x in inputs]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*floats)


def state_dtype(*operands: Array | None) -> np.dtype:
    """float64 if an operand is, and float32 otherwise. Python scalars do not count."""
    types = [jax.typeof(operand) for operand in operands if operand is not None]
    wide = any(x.dtype == np.float64 and not (x.weak_type and x.ndim == 0) for x in types)
    return np.dtype(np.float64 if wide else np.float32)
