// Combines the values of each `kLanes` neighbouring lanes. The whole warp must take part.
#pragma once

#include "common/numeric.cuh"

template <int kLanes, class T, class Combine> __device__ T over_lanes(T value, Combine combine) {
#pragma unroll
  for (int apart = 1; apart < kLanes; apart *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, apart));
  return value;
}
template <int kLanes = kWarpSize, class T> __device__ T least_of_lanes(T value) {
  return over_lanes<kLanes>(value, [](T a, T b) { return min(a, b); });
}
template <int kLanes = kWarpSize, class T> __device__ T most_of_lanes(T value) {
  return over_lanes<kLanes>(value, [](T a, T b) { return max(a, b); });
}
template <int kLanes = kWarpSize, class T> __device__ T sum_of_lanes(T value) {
  return over_lanes<kLanes>(value, [](T a, T b) { return a + b; });
}
