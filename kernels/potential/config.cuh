// What a potential kernel is specialised on. rust/cuda/src/potential defines the macros and the arguments.
#pragma once

#include "common/functions.cuh"
#include "common/numeric.cuh"

using Data = DATA;    // x, the outputs and their gradients
using State = STATE;  // arithmetic and parameters

constexpr int kComponents = COMPONENTS;  // K
constexpr bool kSharedSigma = SHARED_SIGMA;

// A block takes `kAcross` mixtures, and each of its warps stays with one of them. In a tile, a thread
// takes `kItems` positions.
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kAcross = ACROSS;
constexpr int kItems = ITEMS;
constexpr bool kStagesComponents = STAGES_COMPONENTS;  // in shared memory
constexpr int kMinBlocks = MIN_BLOCKS;
constexpr bool kHasTables = HAS_TABLES;
constexpr bool kIsBackward = IS_BACKWARD;

__device__ inline int warp() { return threadIdx.x / kWarpSize; }
__device__ inline unsigned lanes_before() { return (1u << lane()) - 1; }

// These combine the values of each `kLanes` neighbours. The whole warp must call them.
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

struct Bin;
struct ComponentPair;
struct Polynomials;
struct Summary;

#include "generated/arguments.cuh"

// Where an index into some of the axes of x leads.
template <int kCount> __device__ i64 offset_along(const Axis (&axes)[kCount], i64 index) {
  i64 total = 0;
#pragma unroll
  for (int axis = kCount - 1; axis > 0; --axis) {
    const i64 outer = index / axes[axis].size;
    total += (index - outer * axes[axis].size) * axes[axis].stride;
    index = outer;
  }
  return total + index * axes[0].stride;
}
