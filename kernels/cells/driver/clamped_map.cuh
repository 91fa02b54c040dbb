// The closed form for a run of ReLU steps. See maps.cuh.
#pragma once

#include "cells/driver/affine_map.cuh"

// An affine map, clamped between the images of the two extreme states. The map is monotone, so
// that holds for a slope of either sign, and the two ends need no sorting while composing.
struct alignas(kCompensates ? sizeof(State) : 16) ClampedMap {
  AffineMap line;
  State ends[2];

  // Ends must be finite when a line is applied to them. Infinity times a slope of 0, or times a slope
  // and its residue of opposite signs, gives NaN, which `clamp` would take for the lower end.
  static constexpr Part<State> kLargest = sizeof(State) == 4 ? 3.4028234663852886e38 : 1.7976931348623157e308;

  __device__ static ClampedMap identity() { return {AffineMap::identity(), {-kLargest, kLargest}}; }
  __device__ static ClampedMap zero() { return {AffineMap::zero(), {0, 0}}; }

  // Follows this map with h -> max(a * h + b, 0).
  __device__ void then_rectified(State a, State b) {
    line.then(a, b);
    each<2>([&](int end) { ends[end] = relu(a * ends[end] + b); });
  }

  __device__ void then(const ClampedMap& next) {
    line.then(next.line);
    // A slope above 1 overflows an end, upwards only, since ends are rectified.
    each<2>([&](int end) { ends[end] = next.clamp(next.line(fmin(ends[end], kLargest))); });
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
