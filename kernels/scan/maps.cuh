// Closed forms for a run of steps: the state after it, as a function of the state before.
//
// Composition can overflow, or cancel, where a loop does not. So `apply` clears `trusted` unless
// the map is tame and its result finite, and the engine then walks the steps one by one.
#pragma once

#include "scan/config.cuh"

// A steeper map would lose more than half of float32's digits to cancellation.
constexpr State kSteepestSlope = 4096;

// h -> slope * h + offset
struct alignas(2 * sizeof(State)) AffineMap {
  State slope, offset;

  __device__ static AffineMap identity() { return {1, -State(0)}; }
  __device__ static AffineMap zero() { return {0, 0}; }

  // Follows this map with h -> a * h + b.
  __device__ void then(State a, State b) { *this = {a * slope, a * offset + b}; }

  // Follows it with another. A steep stretch taints the whole, even if a shallow one follows.
  __device__ void then(const AffineMap& next) {
    then(next.slope, next.offset);
    if (fmax(fabs(slope), fabs(next.slope)) > kSteepestSlope) offset = __int_as_float(0x7fffffff);
  }

  __device__ State apply(State state, bool& trusted) const {
    const State next = slope * state + offset;
    trusted &= fabs(slope) <= kSteepestSlope && isfinite(next);
    return next;
  }
};

// An affine map, clamped between the images of the two extreme states. The map is monotone, so
// that holds for a slope of either sign, and the two ends need no sorting while composing.
struct alignas(16) ClampedMap {
  AffineMap line;
  State ends[2];

  __device__ static ClampedMap identity() {
    // Finite, since a slope of 0 would turn an infinite end into NaN.
    const State largest = sizeof(State) == 4 ? 3.4028234663852886e38 : 1.7976931348623157e308;
    return {AffineMap::identity(), {-largest, largest}};
  }
  __device__ static ClampedMap zero() { return {AffineMap::zero(), {0, 0}}; }

  // Follows this map with h -> max(a * h + b, 0).
  __device__ void then_rectified(State a, State b) {
    line.then(a, b);
    each<2>([&](int end) { ends[end] = relu(a * ends[end] + b); });
  }

  __device__ void then(const ClampedMap& next) {
    line.then(next.line);
    each<2>([&](int end) { ends[end] = next.clamp(next.line.slope * ends[end] + next.line.offset); });
  }

  __device__ State clamp(State state) const {
    return fmin(fmax(state, fmin(ends[0], ends[1])), fmax(ends[0], ends[1]));
  }

  __device__ State apply(State state, bool& trusted) const {
    const State next = clamp(line.apply(state, trusted));
    trusted &= isfinite(next);
    return next;
  }
};
