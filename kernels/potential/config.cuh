// What a potential kernel is specialised on. rust/cuda/src/potential defines the macros and the arguments.
#pragma once

#include "common/functions.cuh"
#include "common/lanes.cuh"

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
constexpr int kHeldItems = HELD_ITEMS;  // those that a backward pass has in registers at once
constexpr int kBinLanes = BIN_LANES;    // the lanes that prepare one bin
constexpr bool kStagesComponents = STAGES_COMPONENTS;  // in shared memory
constexpr int kMinBlocks = MIN_BLOCKS;
constexpr bool kHasTables = HAS_TABLES;
constexpr bool kIsBackward = IS_BACKWARD;

__device__ inline int warp() { return threadIdx.x / kWarpSize; }
__device__ inline unsigned lanes_before() { return (1u << lane()) - 1; }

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
