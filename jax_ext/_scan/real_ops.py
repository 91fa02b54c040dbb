"""JAX's element-wise primitives on real numbers, in the operations of a cell program.

A value of a dtype under 32 bits is held in a 32-bit type, and `narrowed` after each operation.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ext._scan.expression import BOOL, Value, apply, computed_as, constant, function, select
from jax_ext._scan.graph import Equation

Operation = Callable[..., Any]

_ROUNDINGS = {np.dtype(jnp.bfloat16): "round_to_bf16", np.dtype(jnp.float16): "round_to_f16"}


def narrowed(value: Value, dtype: np.dtype) -> Value:
    """Rounded or wrapped around, as if it had been stored in `dtype`."""
    if dtype in _ROUNDINGS:
        if value.number is not None:
            return constant(constant(value.number, dtype).number, value.dtype)
        return apply(_ROUNDINGS[dtype], value)
    spare = 0 if dtype == BOOL else 8 * (value.dtype.itemsize - dtype.itemsize)
    return value << spare >> spare if spare else value


def unrounded(value: Value, dtype: np.dtype) -> Value:
    """Without a last rounding that storing it in `dtype` repeats."""
    return value.operands[0] if value.op == _ROUNDINGS.get(dtype) else value


def converted(value: Value, dtype: np.dtype) -> Value:
    result = value.to(computed_as(dtype))
    if value.is_float and dtype.kind in "iu" and dtype != result.dtype:
        return _clamp(jnp.iinfo(dtype).min, result, jnp.iinfo(dtype).max)
    return result


def _as_integer(value: Value, kind: str, like: np.dtype) -> Value:
    """The same bits as a signed or unsigned integer, which is as wide as `like`."""
    dtype = np.dtype(f"{kind}{like.itemsize}")
    return narrowed(value.viewed_as(computed_as(dtype)), dtype)


def _minimum(x: Value, y: Any) -> Value:
    return x & y if x.dtype == BOOL else apply("min", x, y)


def _maximum(x: Value, y: Any) -> Value:
    return x | y if x.dtype == BOOL else apply("max", x, y)


def _clamp(low: Any, x: Value, high: Any) -> Value:
    return _minimum(_maximum(x, low), high)


def is_negative(x: Value) -> Value:
    """By its sign bit."""
    return x.viewed_as(f"i{x.dtype.itemsize}") < 0


def with_sign_of(magnitude: Value, x: Value) -> Value:
    return select(is_negative(x), -magnitude, magnitude)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, x))


def _round_away(x: Value) -> Value:
    even = apply("round_even", x)
    return select(abs(x - even).equals(0.5), x + 0.5 * _sign(x), even)


def integer_power(x: Any, exponent: int, one: Any) -> Any:
    if exponent < 0:
        return one / integer_power(x, -exponent, one)
    if exponent < 2:
        return x if exponent else one
    root = integer_power(x, exponent // 2, one)
    return root * root * x if exponent % 2 else root * root


def _log2(x: Value) -> Value:
    """Exact at powers of two, where a `floor` would show the difference."""
    estimate = apply("log", x) * (1 / math.log(2))
    whole = apply("round_even", estimate)
    return select(apply("pow", 2, whole).equals(x), whole, estimate)


def _half_turns(x: Value) -> Value:
    """From -1 to 1, exactly."""
    return x - 2 * apply("round_even", 0.5 * x)


def _sinpi(x: Value) -> Value:
    turns = _half_turns(x)
    return apply("sin", math.pi * select(abs(turns) > 0.5, _sign(turns) - turns, turns))


def _cospi(x: Value) -> Value:
    return apply("sin", math.pi * (0.5 - abs(_half_turns(x))))


def _polynomial(x: Any, *coefficients: Any) -> Any:
    return functools.reduce(lambda higher, own: higher * x + own, reversed(coefficients))


def _divide(x: Value, y: Value) -> Value:
    """The pull-back of `max` divides by a choice of 1 and 2. A product is as exact, and cheaper."""
    inverse = _exact_inverse(y) if y.is_float else None
    return x / y if inverse is None else x * inverse


def _exact_inverse(x: Value) -> Value | None:
    if x.op == "select" and not any(each.operands for each in x.operands[1:]):
        chosen, other = map(_exact_inverse, x.operands[1:])
        return chosen and other and select(x.operands[0], chosen, other)
    mantissa, exponent = math.frexp(0 if x.number is None else x.number.item())
    is_exact = abs(mantissa) == 0.5 and abs(exponent) < 100
    return constant(2.0**-exponent / mantissa, x.dtype) if is_exact else None


def _add_cotangents(x: Any, y: Any) -> Any:
    """A slice's pull-back pads with zeros. They cost nothing, and hide nothing from analyses."""
    return y if x.is_zero else x if y.is_zero else x + y


def select_n(which: Value, *cases: Value) -> Value:
    if which.dtype == BOOL:
        return select(which, cases[-1], cases[0])
    chosen = cases[-1]
    for index in reversed(range(len(cases) - 1)):
        chosen = select(which <= index, cases[index], chosen)
    return chosen


def first_true(dtype: np.dtype, *flags: Value) -> Value:
    """The `argmax` by which `jnp.select` chooses."""
    index = constant(0, computed_as(dtype))
    for candidate in reversed(range(len(flags))):
        index = select(flags[candidate], candidate, index)
    return index


def _population_count(bits: Value) -> Value:
    """Sums neighbouring fields, of twice the width each time."""
    width = 8 * bits.dtype.itemsize
    for field in (1 << level for level in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << field) + 1)
        bits = (bits & mask) + (bits >> field & mask)
    return bits


def _bit_length(bits: Value) -> Value:
    for level in range((8 * bits.dtype.itemsize).bit_length() - 1):
        bits |= bits >> (1 << level)
    return _population_count(bits)


def _reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    info, rounded = np.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = x.viewed_as(f"u{x.dtype.itemsize}")
        to_even = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)
        rounded = (to_even >> dropped << dropped).viewed_as(x.dtype)
    if exponent_bits < info.nexp:
        limit = 2.0 ** (1 << exponent_bits - 1)
        size = select(abs(rounded) < 4 / limit, 0, abs(rounded))
        rounded = with_sign_of(select(size >= limit, math.inf, size), x)
    return select(x.equals(x), rounded, x)


ALGEBRAIC: dict[str, Operation] = {
    "add": operator.add,
    "add_any": _add_cotangents,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "fmuladd": lambda x, y, z: x * y + z,
    "polynomial": _polynomial,
    "eq": lambda x, y: x.equals(y),
    "ne": lambda x, y: x.differs(y),
}
"""Those that are the same expressions for complex numbers."""

_SAME_NAMES = """rem floor ceil sqrt rsqrt cbrt exp expm1 log log1p logistic erf erfc erf_inv
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh fma"""

_PLAIN: dict[str, Operation] = {
    **ALGEBRAIC,
    **{name: function(name) for name in _SAME_NAMES.split()},
    "div": _divide,
    "min": _minimum,
    "max": _maximum,
    "clamp": _clamp,
    "sign": _sign,
    "select_n": select_n,
    "is_finite": lambda x: abs(x) < math.inf,
    "pow": lambda x, y: apply("pow", x, y.to(x.dtype)),
    "exp2": lambda x: apply("pow", 2, x),
    "exp2m1": lambda x: select(x < 1, apply("expm1", math.log(2) * x), apply("pow", 2, x) - 1),
    "log2": _log2,
    "log2p1": lambda x: apply("log1p", x) * (1 / math.log(2)),
    "sinpi": _sinpi,
    "cospi": _cospi,
    "tanpi": lambda x: _sinpi(x) / _cospi(x),
    "asinpi": lambda x: apply("asin", x) / math.pi,
    "acospi": lambda x: apply("acos", x) / math.pi,
    "atanpi": lambda x: apply("atan", x) / math.pi,
    "atan2pi": lambda y, x: apply("atan2", y, x) / math.pi,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": operator.lshift,
}

EXACT = {"select_n", "min", "max", "clamp", "sign", "floor", "ceil", "round", "and", "or", "xor"}
"""Their results need no narrowing."""


def operation(equation: Equation) -> Operation | None:
    """The function of the operands' values that gives the result's, before it is narrowed."""
    params = equation.params
    if not (equation.inputs and equation.outputs):
        return None
    given, result = equation.inputs[0].dtype, equation.outputs[0].dtype
    held = computed_as(result)
    match equation.name:
        case "convert_element_type":
            return lambda x: converted(x, result)
        case "mul" if given != result:
            return lambda x, y: x.to(held) * y.to(held)
        case "integer_pow":
            return lambda x: integer_power(x, params["y"], constant(1, held))
        case "round":
            is_even = params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
            return function("round_even") if is_even else _round_away
        case "reduce_precision":
            return functools.partial(_reduce_precision, **params)
        case "nextafter" if held == result:
            return function("nextafter")
        case "bitcast_convert_type" if given.itemsize == result.itemsize:
            is_emulated = given in _ROUNDINGS or result in _ROUNDINGS
            return None if is_emulated else lambda x: x.viewed_as(held)
        case "shift_right_logical" | "shift_right_arithmetic":
            kind = "u" if equation.name == "shift_right_logical" else "i"
            return lambda *both: apply(
                "shift_right", *(_as_integer(x, kind, given) for x in both)
            ).viewed_as(held)
        case "population_count":
            return lambda x: _population_count(_as_integer(x, "u", given)).viewed_as(held)
        case "clz":
            width = 8 * given.itemsize
            return lambda x: (width - _bit_length(_as_integer(x, "u", given))).viewed_as(held)
    return _PLAIN.get(equation.name)
