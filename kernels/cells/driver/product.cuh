// The product of many slopes.
//
// Where a slope is the same at every step, every slice rounds its product the same way. Those errors
// add up over the state's whole memory, whereas a loop's mostly cancel. A compensated product
// therefore keeps what rounding dropped.
#pragma once

#include "common/complex.cuh"

// The exact result of an operation is `value + residue`.
template <class Number> struct Exact {
  Number value, residue;
};

// The intrinsics keep the compiler from fusing operations whose rounding is being measured.
__device__ inline Exact<float> exact_product(float x, float y) {
  const float value = __fmul_rn(x, y);
  return {value, fmaf(x, y, -value)};
}

// Knuth's two-sum.
__device__ inline Exact<float> exact_sum(Exact<float> x, Exact<float> y) {
  const float value = __fadd_rn(x.value, y.value), from_y = value - x.value;
  return {value, (x.value - (value - from_y)) + (y.value - from_y) + (x.residue + y.residue)};
}

__device__ inline Exact<Complex<float>> exact_product(Complex<float> x, Complex<float> y) {
  const auto re = exact_sum(exact_product(x.re, y.re), exact_product(-x.im, y.im));
  const auto im = exact_sum(exact_product(x.re, y.im), exact_product(x.im, y.re));
  return {{re.value, im.value}, {re.residue, im.residue}};
}

template <class Number, bool kCompensated> struct Product {
  Number value;

  __device__ void multiply(Number factor) { value = factor * value; }
  __device__ void multiply(Product other) { multiply(other.value); }
  __device__ Number times_plus(Number x, Number y) const { return value * x + y; }
};

template <class Number> struct Product<Number, true> {
  Number value, residue;

  __device__ void multiply(Number factor) {
    const auto exact = exact_product(factor, value);
    *this = {exact.value, factor * residue + exact.residue};
  }

  __device__ void multiply(Product other) {
    const Number cross = other.residue * value;
    multiply(other.value);
    residue += cross;
  }

  __device__ Number times_plus(Number x, Number y) const { return value * x + (residue * x + y); }
};
