"""JAX's element-wise primitives on complex numbers, as pairs of a cell program's real values."""

import dataclasses
import math
from typing import Any

import numpy as np

from jax_ext._scan import real_ops
from jax_ext._scan.expression import BOOL, Value, apply, computed_as, constant, select
from jax_ext._scan.graph import Equation
from jax_ext._scan.real_ops import Operation, with_sign_of


@dataclasses.dataclass(frozen=True, eq=False)
class Complex:
    """A real operand of its arithmetic has no imaginary part, not one that is 0.

    Nor has one whose imaginary part is the constant 0, which spares half of a product.
    """

    re: Value
    im: Value
    factors: tuple["Complex", "Complex"] | None = None
    """Those whose product it is."""

    @property
    def is_zero(self) -> bool:
        return self.re.is_zero and self.im.is_zero

    def __neg__(self) -> "Complex":
        return Complex(-self.re, -self.im)

    def __add__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.re + other, self.im)
        factors, addend = (self.factors, other) if self.factors else (other.factors, self)
        if factors is None:
            return Complex(self.re + other.re, self.im + other.im)
        # In this order, a gate near 1 leaves one rounding at the state's scale, as a real one does.
        x, y = factors
        re = apply("fma", x.re, y.re, apply("fma", -x.im, y.im, addend.re))
        return Complex(re, apply("fma", x.re, y.im, apply("fma", x.im, y.re, addend.im)))

    def __sub__(self, other: Any) -> "Complex":
        return self + -other

    def __rsub__(self, other: float) -> "Complex":
        return -self + other

    def __mul__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        if self.im.is_zero or other.im.is_zero:
            return other * self.re if self.im.is_zero else self * other.re
        re, im = self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        return Complex(re, im, (self, other))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.re / other, self.im / other)
        if other.im.is_zero:
            return self / other.re
        # Scaled first, so that no square overflows. Any direction will do for an infinite one.
        is_infinite = other.is_infinite()
        scale = select(is_infinite, math.inf, apply("max", abs(other.re), abs(other.im)))
        re, im = (select(is_infinite, 1, part / scale) for part in (other.re, other.im))
        unit = Complex(re, im)
        return self * (unit.conjugate() / (unit.re * unit.re + unit.im * unit.im)) / scale

    def __rtruediv__(self, other: float) -> "Complex":
        return _from_real(constant(other, self.re.dtype)) / self

    def __abs__(self) -> Value:
        re, im = abs(self.re), abs(self.im)
        large, small = apply("max", re, im), apply("min", re, im)
        ratio = select(large.equals(small), 1, small / large)
        return select(self.is_infinite(), math.inf, large * apply("sqrt", 1 + ratio * ratio))

    def is_infinite(self) -> Value:
        return abs(self.re).equals(math.inf) | abs(self.im).equals(math.inf)

    def conjugate(self) -> "Complex":
        return Complex(self.re, -self.im)

    def turned(self) -> "Complex":
        """Times i."""
        return Complex(-self.im, self.re)

    def equals(self, other: "Complex") -> Value:
        return self.re.equals(other.re) & self.im.equals(other.im)

    def differs(self, other: "Complex") -> Value:
        return ~self.equals(other)


def _from_real(x: Value) -> Complex:
    return Complex(x, constant(0, x.dtype))


def _select_n(which: Value, *cases: Complex) -> Complex:
    re, im = [case.re for case in cases], [case.im for case in cases]
    return Complex(real_ops.select_n(which, *re), real_ops.select_n(which, *im))


def _is_origin(z: Complex) -> Value:
    return z.re.equals(0) & z.im.equals(0)


def _exp(z: Complex) -> Complex:
    size = apply("exp", z.re)
    im = select(z.im.equals(0), z.im, size * apply("sin", z.im))
    return Complex(size * apply("cos", z.im), im)


def _expm1(z: Complex) -> Complex:
    half = apply("sin", 0.5 * z.im)
    return Complex(apply("expm1", z.re) * apply("cos", z.im) - 2 * half * half, _exp(z).im)


def _log(z: Complex) -> Complex:
    return Complex(apply("log", abs(z)), apply("atan2", z.im, z.re))


def _log1p(z: Complex) -> Complex:
    far, near = _log(1 + z), 0.5 * apply("log1p", z.re * (2 + z.re) + z.im * z.im)
    return Complex(select(abs(z) < 0.5, near, far.re), far.im)


def _sqrt(z: Complex) -> Complex:
    large = apply("sqrt", 0.5 * abs(z) + 0.5 * abs(z.re))
    small = select(_is_origin(z), 0, abs(z.im) / (2 * large))
    is_left = z.re < 0
    return Complex(select(is_left, small, large), with_sign_of(select(is_left, large, small), z.im))


def _pow(z: Complex, w: Complex | Value) -> Complex:
    w = w if isinstance(w, Complex) else _from_real(w.to(z.re.dtype))
    power = _exp(_log(z) * w)
    is_one, is_zero = _is_origin(w), _is_origin(z) & (w.re > 0)
    return Complex(
        select(is_one, 1, select(is_zero, 0, power.re)), select(is_one | is_zero, 0, power.im)
    )


def _sinh(z: Complex) -> Complex:
    x, y = z.re, z.im
    return Complex(apply("sinh", x) * apply("cos", y), apply("cosh", x) * apply("sin", y))


def _cosh(z: Complex) -> Complex:
    x, y = z.re, z.im
    return Complex(apply("cosh", x) * apply("cos", y), apply("sinh", x) * apply("sin", y))


def _tanh(z: Complex) -> Complex:
    """By the addition formula, in which nothing overflows or cancels."""
    real, slope, secant = apply("tanh", z.re), apply("tan", z.im), 1 / apply("cosh", z.re)
    parts = Complex(real * (1 + slope * slope), slope * secant * secant)
    return parts / (1 + (real * slope) * (real * slope))


# The inverse functions are Kahan's, from "Branch cuts for complex elementary functions" (1987).
def _asin(z: Complex) -> Complex:
    left, right = _sqrt(1 - z), _sqrt(1 + z)
    re = apply("atan2", z.re, (left * right).re)
    return Complex(re, apply("asinh", (left.conjugate() * right).im))


def _acos(z: Complex) -> Complex:
    left, right = _sqrt(1 - z), _sqrt(1 + z)
    re = 2 * apply("atan2", left.re, right.re)
    return Complex(re, apply("asinh", (right.conjugate() * left).im))


def _acosh(z: Complex) -> Complex:
    left, right = _sqrt(z - 1), _sqrt(z + 1)
    re = apply("asinh", (left.conjugate() * right).re)
    return Complex(re, 2 * apply("atan2", left.im, right.re))


def _atanh(z: Complex) -> Complex:
    return (_log1p(z) - _log1p(-z)) * 0.5


def _turned(function: Operation) -> Operation:
    """From a hyperbolic function to the circular one, or the other way."""
    return lambda z: -function(z.turned()).turned()


def _precedes(z: Complex, w: Complex) -> Value:
    return select(z.re.equals(w.re), z.im < w.im, z.re < w.re)


_PLAIN: dict[str, Operation] = {
    **real_ops.ALGEBRAIC,
    "complex": Complex,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj": lambda z: z.conjugate() if isinstance(z, Complex) else _from_real(z),
    "select_n": _select_n,
    "min": lambda z, w: _select_n(_precedes(z, w), w, z),
    "max": lambda z, w: _select_n(_precedes(w, z), w, z),
    "sign": lambda z: z / select(_is_origin(z), 1, abs(z)),
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "pow": _pow,
    "exp": _exp,
    "exp2": lambda z: _exp(z * math.log(2)),
    "expm1": _expm1,
    "logistic": lambda z: 1 / (1 + _exp(-z)),
    "log": _log,
    "log2": lambda z: _log(z) / math.log(2),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(z.turned()),
    "tan": _turned(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}


def _converted(x: Complex | Value, dtype: np.dtype) -> Complex | Value:
    z, held = x if isinstance(x, Complex) else _from_real(x), computed_as(dtype)
    if dtype.kind == "c":
        return Complex(z.re.to(held), z.im.to(held))
    return ~_is_origin(z) if dtype == BOOL else real_ops.converted(z.re, dtype)


def operation(equation: Equation) -> Operation | None:
    """As `real_ops.operation`, for an equation with a complex operand or result."""
    result = equation.outputs[0].dtype
    if equation.name == "convert_element_type":
        return lambda x: _converted(x, result)
    if equation.name == "integer_pow":
        one = _from_real(constant(1, computed_as(result)))
        return lambda z: real_ops.integer_power(z, equation.params["y"], one)
    return _PLAIN.get(equation.name)
