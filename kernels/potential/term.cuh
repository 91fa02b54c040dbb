// One component's term at one x, relative to the term of a *pivot*: a component that is about the
// largest there. Terms, and moments about the pivot, then keep their precision however far x lies
// from the means.
//
// Logarithms are to base 2. A term is 2^(log_height - distance²), with distance = (x - mean) * scale.
#pragma once

#include "potential/config.cuh"

constexpr double kLn2 = 0.693147180559945309417;
constexpr double kScaleTimesSigma = 0.849321800288019042721;  // sqrt(log2(e) / 2)
constexpr State kSlopePerDistance = 2 * kLn2;                 // (x - mean) / sigma² = this * distance * scale
constexpr int kMaxExponent = sizeof(State) == 8 ? 1024 : 128;

struct Component {
  State mean;
  State log_height;  // of weight / sigma, over the largest weight and the first sigma
#if !SHARED_SIGMA
  State scale;
  State sigma;
#endif
};

struct alignas(16) ComponentPair {
  Component at[2];
};
constexpr int kPairs = (kComponents + 1) / 2;

struct Pivot {
  State mean;
  State log_height;
  State distance;
#if !SHARED_SIGMA
  State scale;
  State sigma;
  State x;
#endif
};

struct Term {
  State exponent;
  State distance;
  State slope;  // distance * scale less the pivot's, in units of `Shape::slope_unit`
};

// The arithmetic that depends on whether components share their sigma.
struct Shape {
  State first_scale;

#if SHARED_SIGMA
  __device__ Component component(State mean, State, State log_weight) const { return {mean, log_weight}; }
  // What `log_height` would be with the largest weight.
  __device__ State log_unit_height(const Component&) const { return 0; }
  template <class T> __device__ State scale(const T&) const { return first_scale; }
  __device__ State slope_unit() const { return first_scale; }

  __device__ Pivot pivot(const Component& component, State x) const {
    return {component.mean, component.log_height, (x - component.mean) * first_scale};
  }

  __device__ Term term(const Component& component, const Pivot& pivot) const {
    const State farther = (pivot.mean - component.mean) * first_scale;
    return {exponent(component, pivot, farther), pivot.distance + farther, farther};
  }
#else
  __device__ Component component(State mean, State sigma, State log_weight) const {
    Component made{mean, 0, State(kScaleTimesSigma) / sigma, sigma};
    made.log_height = log_weight + log_unit_height(made);
    return made;
  }
  __device__ State log_unit_height(const Component& component) const { return log2(component.scale / first_scale); }
  template <class T> __device__ State scale(const T& component) const { return component.scale; }
  __device__ State slope_unit() const { return 1; }

  __device__ Pivot pivot(const Component& component, State x) const {
    return {component.mean, component.log_height, (x - component.mean) * component.scale, component.scale, component.sigma, x};
  }

  __device__ Term term(const Component& component, const Pivot& pivot) const {
    const State distance = (pivot.x - component.mean) * component.scale;
    // The ratio of the two scales, less 1. The sigmas' difference is exact where it is small.
    const State sharper = (pivot.sigma - component.sigma) * component.scale * State(1 / kScaleTimesSigma);
    // Two forms of one difference. Each cancels badly only where the other is used.
    const State farther = 4 * fabs(sharper) <= 1
                              ? fma(pivot.distance, sharper, (pivot.mean - component.mean) * component.scale)
                              : distance - pivot.distance;
    return {exponent(component, pivot, farther), distance, fma(farther, component.scale, pivot.distance * sharper * pivot.scale)};
  }
#endif

 private:
  __device__ static State exponent(const Component& component, const Pivot& pivot, State farther) {
    return fma(-farther, fma(State(2), pivot.distance, farther), component.log_height) - pivot.log_height;
  }
};

__device__ inline double power_of_two(double exponent) { return exp2(exponent); }

__device__ inline float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// The cap leaves room for sums. A zero weight's gradient can reach it, and so can rounding where
// x is halfway between two very distant means.
__device__ inline State value_of(const Term& term) { return power_of_two(at_most(term.exponent, State(kMaxExponent - 48))); }
