// The product of a run's slopes.
//
// Where a slope is the same at every step, every slice would round that product the same way. Those
// errors would add up over the state's whole memory, so steady slopes get twice the digits.
#pragma once

#include "generated/cell.cuh"

// A float, and what rounding has dropped from it. It is quicker than a double, which is slow to convert.
struct Compensated {
  float value, residue;

  Compensated() = default;
  __device__ Compensated(float value, float residue = 0) : value(value), residue(residue) {}
  __device__ explicit operator float() const { return value; }
};

__device__ inline Compensated operator*(float factor, Compensated slope) {
  const float value = factor * slope.value;
  return {value, fmaf(factor, slope.residue, fmaf(factor, slope.value, -value))};
}

__device__ inline Compensated operator*(Compensated factor, Compensated slope) {
  const Compensated product = factor.value * slope;
  return {product.value, fmaf(factor.residue, slope.value, product.residue)};
}

// Only the slope has a residue, and the result is a plain float.
__device__ inline Compensated fma(Compensated slope, Compensated carry, Compensated offset) {
  return fmaf(slope.value, carry.value, fmaf(slope.residue, carry.value, offset.value));
}

__device__ inline float fabs(Compensated slope) { return fabsf(slope.value); }

template <bool kIsSteady, bool kIsOneFloat> struct SlopeFor { using Type = State; };
template <> struct SlopeFor<true, true> { using Type = Compensated; };
// A matrix's entries are sums too, which would cost more to compensate.
template <> struct SlopeFor<true, false> { using Type = double; };

using Slope = SlopeFor<kHasSteadySlopes, kCarried == 1 && sizeof(State) == 4>::Type;
