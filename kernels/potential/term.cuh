// One component's term at one x, relative to the term of a *pivot*: a component that is about the
// largest there. Terms, and moments about the pivot, then keep their precision however far x lies
// from the means.
//
// Logarithms are to base 2. A term is 2^(log_height - kHalfLog2e * (x - mean)² / sigma²), and its *slope*
// is (x - mean) / sigma². Lengths are scaled by a power of two that brings the first sigma near 1.
#pragma once

#include "potential/config.cuh"

constexpr double kLn2 = 0.693147180559945309417;
constexpr State kHalfLog2e = 0.5 / kLn2;
constexpr int kMaxExponent = sizeof(State) == 8 ? 1024 : 128;
constexpr int kDigits = sizeof(State) == 8 ? 53 : 24;

struct Component {
  State mean;
  State log_height;  // of weight / sigma, over the largest weight and the first sigma
#if !SHARED_SIGMA
  State sigma;
  State inverse_sigma;
#endif
};

struct alignas(16) ComponentPair {
  Component at[2];
};
constexpr int kPairs = (kComponents + 1) / 2;

struct Pivot {
  State mean;
  State slope;
  State shift;  // taken off every exponent, to keep the terms in range
#if SHARED_SIGMA
  State tilt;
#else
  State sigma;
  State distance;
  State x;
#endif
};

struct Term {
  State exponent;  // its `log_height`, less how much farther it has fallen than the pivot
  State slope;
  State excess;  // the slope less the pivot's, in units of `Shape::excess_unit`
};

// The arithmetic that depends on whether components share their sigma.
struct Shape {
  State first_sigma;
  State first_precision;

#if SHARED_SIGMA
  __device__ Component component(State mean, State, State log_weight) const { return {mean, log_weight}; }
  // What `log_height` would be with the largest weight.
  __device__ State log_unit_height(const Component&) const { return 0; }
  __device__ State sigma(const Component&) const { return first_sigma; }
  __device__ State precision(const Component&) const { return first_precision; }
  __device__ State excess_unit() const { return first_precision; }

  __device__ Pivot pivot(const Component& component, State x) const {
    const State slope = (x - component.mean) * first_precision;
    return {component.mean, slope, component.log_height, 2 * kHalfLog2e * slope};
  }

  __device__ Term term(const Component& component, const Pivot& pivot) const {
    const State gap = pivot.mean - component.mean;
    const State exponent = fma(-gap, fma(gap, kHalfLog2e * first_precision, pivot.tilt), component.log_height);
    return {exponent, fma(gap, first_precision, pivot.slope), gap};
  }
#else
  __device__ Component component(State mean, State sigma, State log_weight) const {
    Component made{mean, 0, sigma, 1 / sigma};
    made.log_height = log_weight + log_unit_height(made);
    return made;
  }
  __device__ State log_unit_height(const Component& component) const { return log2(first_sigma * component.inverse_sigma); }
  __device__ State sigma(const Component& component) const { return component.sigma; }
  __device__ State precision(const Component& component) const { return component.inverse_sigma * component.inverse_sigma; }
  __device__ State excess_unit() const { return 1; }

  __device__ Pivot pivot(const Component& component, State x) const {
    const State distance = (x - component.mean) * component.inverse_sigma;
    return {component.mean, distance * component.inverse_sigma, component.log_height, component.sigma, distance, x};
  }

  __device__ Term term(const Component& component, const Pivot& pivot) const {
    const State scale = component.inverse_sigma, distance = (pivot.x - component.mean) * scale;
    // The ratio of the two sigmas, less 1. Their difference is exact where it is small.
    const State sharper = (pivot.sigma - component.sigma) * scale;
    // Two forms of one difference. Each cancels badly only where the other is used.
    const State farther = fabs(sharper) <= State(0.25) ? fma(pivot.distance, sharper, (pivot.mean - component.mean) * scale)
                                                       : distance - pivot.distance;
    const State exponent = fma(-kHalfLog2e * farther, fma(State(2), pivot.distance, farther), component.log_height);
    return {exponent, distance * scale, fma(farther, scale, pivot.slope * sharper)};
  }
#endif

  // How much lower a term's logarithm is at this distance from its mean.
  __device__ State fall(const Component& component, State gap) const { return gap * gap * (kHalfLog2e * precision(component)); }
};

// The pivot and its like cancel in the weights' gradients of f'. So what is negligible there is judged
// by the *runner-up*: the largest of the other terms.
__device__ inline bool are_alike(const Shape& shape, const Component& component, const Component& pivot) {
  return 16 * (fabs(component.mean - pivot.mean) + fabs(shape.sigma(component) - shape.sigma(pivot))) < shape.sigma(pivot);
}

// In f'', a narrower component counts for more than the pivot, by the square of their sigmas' ratio.
__device__ inline State sharpness(const Shape& shape, const Component& component, const Component& pivot) {
  return 2 * relu(shape.log_unit_height(component) - shape.log_unit_height(pivot));
}

// Where a bin has shown that terms are *tame*, they need neither a shift nor a cap. The cap leaves
// room for sums. A zero weight's gradient can reach it, and so can rounding where x is halfway between
// two very distant means.
template <bool kIsTame> __device__ State value_of(const Term& term, const Pivot& pivot) {
  return power_of_two(kIsTame ? term.exponent : at_most(term.exponent - pivot.shift, State(kMaxExponent - 48)));
}
