// The operations of a cell program, with the meanings of rust/ir/src/op.rs.
#pragma once

#include "common/functions.cuh"
#include "common/numeric.cuh"

namespace op {

template <class T> constexpr bool kIsFloat = T(0.5) != 0 && sizeof(T) > 1;
template <class T> constexpr bool kIsSigned = T(-1) < T(1) && sizeof(T) > 1;
template <class T> constexpr unsigned kBits = 8 * sizeof(T);
template <class T> using Bits = typename Word<sizeof(T)>::Type;

// From a wider type, it takes the low bits.
template <class To, class From> __device__ To bitcast(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

// A float saturates, and NaN becomes 0.
template <class To, class From> __device__ To convert(From value) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    if (isnan(value)) return 0;
    if constexpr (sizeof(To) == 8) return kIsSigned<To> ? __double2ll_rz(value) : __double2ull_rz(value);
    else if constexpr (sizeof(From) == 8) return kIsSigned<To> ? __double2int_rz(value) : __double2uint_rz(value);
    else return kIsSigned<To> ? __float2int_rz(value) : __float2uint_rz(value);
  } else {
    return To(value);
  }
}

// Integers wrap around.
#define ARITHMETIC(name, operator)                       \
  template <class T> __device__ T name(T a, T b) {       \
    if constexpr (kIsFloat<T>) return a operator b;      \
    else return T(Bits<T>(a) operator Bits<T>(b));       \
  }
ARITHMETIC(add, +) ARITHMETIC(sub, -) ARITHMETIC(mul, *)

#define INFIX(Result, name, operator) \
  template <class T> __device__ Result name(T a, T b) { return a operator b; }
INFIX(T, bit_and, &) INFIX(T, bit_or, |) INFIX(T, bit_xor, ^)
INFIX(bool, eq, ==) INFIX(bool, ne, !=) INFIX(bool, lt, <) INFIX(bool, le, <=)

#define FROM_LIBRARY(name, function) \
  template <class T, class... Rest> __device__ T name(T a, Rest... rest) { return ::function(a, rest...); }
#define AS_IN_LIBRARY(name) FROM_LIBRARY(name, name)
AS_IN_LIBRARY(floor) AS_IN_LIBRARY(ceil) AS_IN_LIBRARY(fma) AS_IN_LIBRARY(nextafter)
AS_IN_LIBRARY(rsqrt) AS_IN_LIBRARY(cbrt) AS_IN_LIBRARY(pow)
AS_IN_LIBRARY(log) AS_IN_LIBRARY(log1p)
AS_IN_LIBRARY(sin) AS_IN_LIBRARY(cos) AS_IN_LIBRARY(tan)
AS_IN_LIBRARY(asin) AS_IN_LIBRARY(acos) AS_IN_LIBRARY(atan) AS_IN_LIBRARY(atan2)
AS_IN_LIBRARY(sinh) AS_IN_LIBRARY(cosh) AS_IN_LIBRARY(tanh)
AS_IN_LIBRARY(asinh) AS_IN_LIBRARY(acosh) AS_IN_LIBRARY(atanh) AS_IN_LIBRARY(erf) AS_IN_LIBRARY(erfc)
FROM_LIBRARY(abs, fabs) FROM_LIBRARY(round_even, rint) FROM_LIBRARY(erf_inv, erfinv)
FROM_LIBRARY(expm1, exponential_minus_one) AS_IN_LIBRARY(low_latency_tanh)
FROM_LIBRARY(exp, exponential) FROM_LIBRARY(sqrt, square_root) FROM_LIBRARY(logistic, sigmoid)

template <class T> __device__ T neg(T a) { return -a; }
template <class T> __device__ T select(bool holds, T chosen, T other) { return holds ? chosen : other; }

template <class T> __device__ bool overflows(T a, T b) {
  return kIsSigned<T> && b == T(-1) && Bits<T>(a) == Bits<T>(1) << (kBits<T> - 1);
}

template <class T> __device__ T div(T a, T b) { return b == 0 ? T(-1) : overflows(a, b) ? a : a / b; }
__device__ inline double div(double a, double b) { return a / b; }

// Within 2 ulps, and with no slow path. It is what XLA's own kernels use.
__device__ inline float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <class T> __device__ T rem(T a, T b) {
  if constexpr (kIsFloat<T>) return fmod(a, b);
  else return b == 0 ? a : overflows(a, b) ? 0 : a % b;
}

// A NaN wins.
template <class T> __device__ T min(T a, T b) {
  if constexpr (kIsFloat<T>) return isnan(a) || isnan(b) ? a + b : fmin(a, b);
  else return a < b ? a : b;
}

template <class T> __device__ T max(T a, T b) {
  if constexpr (kIsFloat<T>) return isnan(a) || isnan(b) ? a + b : fmax(a, b);
  else return a > b ? a : b;
}

#if __CUDA_ARCH__ >= 800
__device__ inline float min(float a, float b) { return at_most(a, b); }

__device__ inline float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T> __device__ T shift_left(T a, T b) { return Bits<T>(b) < kBits<T> ? T(Bits<T>(a) << b) : 0; }
template <class T> __device__ T shift_right(T a, T b) { return Bits<T>(b) < kBits<T> ? a >> b : a >> (kBits<T> - 1) >> 1; }

template <class Half> __device__ float rounded(float a) {
  Half half;
  narrow(a, half);
  return widen(half);
}

__device__ inline float round_to_f16(float a) { return rounded<Float16>(a); }
__device__ inline float round_to_bf16(float a) { return rounded<BFloat16>(a); }

}  // namespace op
