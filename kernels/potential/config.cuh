// What a potential kernel is specialised on, and the arguments that both passes share.
// rust/cuda/src/potential defines the macros and lays out the arguments.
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

__device__ inline int warp() { return threadIdx.x / kWarpSize; }

template <class T, class Combine> __device__ T over_lanes(T value, Combine combine) {
  each<5>([&](int bit) { value = combine(value, __shfl_xor_sync(kAllLanes, value, 1 << bit)); });
  return value;
}
template <class T> __device__ T least_of_lanes(T value) { return over_lanes(value, [](T a, T b) { return min(a, b); }); }
template <class T> __device__ T most_of_lanes(T value) { return over_lanes(value, [](T a, T b) { return max(a, b); }); }

// Some of the axes of x, outermost first.
template <int kCount> struct Axes {
  struct {
    i64 size;
    i64 stride;  // in elements
  } axes[kCount];

  __device__ i64 offset(i64 index) const {
    i64 total = 0;
#pragma unroll
    for (int axis = kCount - 1; axis > 0; --axis) {
      const i64 outer = index / axes[axis].size;
      total += (index - outer * axes[axis].size) * axes[axis].stride;
      index = outer;
    }
    return total + index * axes[0].stride;
  }
};

struct Bin;
struct ComponentPair;
struct Summary;

// Every field is 8 bytes wide.
struct Call {
  i64 mixtures;
  i64 positions;        // the elements of x that one mixture acts on
  i64 splits;           // the blocks among which a mixture's positions are dealt
  i64 bins_per_mixture;
  const Data* x;
  const State* weight;  // [mixtures, K]
  const State* mu;      // [mixtures, K]
  const State* sigma;   // [mixtures, K], or [mixtures]
  // In scratch, where `tabulate` writes them.
  ComponentPair* components;
  Summary* summaries;
  Bin* bins;
  Axes<MIXTURE_AXES> mixture_axes;
  Axes<POSITION_AXES> position_axes;
};
