"""The documented tolerances, for drawn input, which need not be well-conditioned.

A small array can cancel to nearly nothing, and no arithmetic then keeps its relative error low. So
an error may instead be as large as that of slightly wrong inputs: wrong by the tolerance for values
of the dtype that the op computes in. That is float32 for 16-bit data too, or a backward pass could
read rounded states unnoticed.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from problems import TOLERANCES, gate_by_gate, tolerance_of

NUDGE = 1e-9


def _widened(array):
    return np.asarray(array, complex if np.iscomplexobj(array) else float)


def _nudged(case, seed):
    rng = np.random.default_rng(seed)

    def nudge(array):
        return _widened(array) * (1 + NUDGE * rng.normal(size=np.shape(array)))

    operands, cotangents = jax.tree.map(nudge, (case.operands, case.cotangents))
    return dataclasses.replace(case, operands=operands, cotangents=cotangents)


def _apart(results):
    """SRU's parameters too. A row of them may be one sum that cancels, so not for a fixed limit."""
    results = gate_by_gate(results)
    for name in ("d_v", "d_bias") if "d_v" in results else ():
        results |= {f"{name}[{n}]": row for n, row in enumerate(results.pop(name))}
    return results


def _underflow(array):
    """XLA flushes subnormal numbers to zero, except float16's, which it holds as float32."""
    info = jnp.finfo(array.dtype)
    step = info.smallest_subnormal if array.dtype == np.float16 else info.smallest_normal
    return float(step) * np.sqrt(2 * array.size)


def _norm(array):
    """Scaled, since the squares of a long decay's values underflow."""
    scale = np.abs(array).max(initial=0)
    return scale and scale * np.linalg.norm(array / scale)


def assert_agrees(results, case, dtype, sums_of_rounded=()):
    """Holds each of `results`, from data of that dtype, to the case's oracle.

    `sums_of_rounded` names the gradients whose terms are rounded to that dtype first.
    """
    expected = _apart(case.expected())
    nearby = functools.cache(lambda: [_apart(_nudged(case, n).expected()) for n in range(4)])
    for name, actual in _apart(results).items():
        assert actual.shape == expected[name].shape, name
        is_narrow = jnp.dtype(dtype).itemsize == 2 and name not in sums_of_rounded
        working_dtype = "float32" if is_narrow else dtype
        # A float32 result of 16-bit data, such as the carry, has met no rounding to 16 bits.
        is_wide = actual.dtype == working_dtype
        tolerance = tolerance_of(name, actual, working_dtype if is_wide else dtype)
        error = _norm(_widened(actual) - expected[name]) - _underflow(actual)
        size = _norm(expected[name])
        if not error <= tolerance * size:
            sensitivity = max(_norm(each[name] - expected[name]) for each in nearby()) / NUDGE
            assert error <= TOLERANCES[working_dtype][0] * sensitivity, (
                f"{name}: error {error:.3g} on a norm of {size:.3g}, sensitivity {sensitivity:.3g}"
            )
