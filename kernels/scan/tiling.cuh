// How a scan kernel's work is cut up. rust/cuda/src/scan/tiling.rs defines the macros.
#pragma once

#include "common/operand.cuh"

enum class Engine { Solo, Serial, Parallel, Split, Overlapped };
constexpr Engine kEngine = Engine::ENGINE;

// A thread holds a slice of `kSteps` steps by `kWidth` channels. The lanes of a warp hold
// neighbouring columns, and the warps of a block hold consecutive slices, which make a tile.
constexpr int kSteps = STEPS;
constexpr int kFolds = FOLDS;  // see folded.cuh
constexpr int kWarpSteps = kFolds * kSteps;
constexpr int kMaxWarps = MAX_WARPS;
constexpr int kMinBlocks = MIN_BLOCKS;
constexpr bool kWarms = WARMS;  // whether later slices are fetched into the L2 cache
constexpr bool kKeeps = KEEPS;  // whether a slice holds its `Kept` values, or each walk computes them
constexpr bool kSpreadsBytes = SPREADS_BYTES;  // see loaded.cuh

// In the solo engine, a block's warps lie side by side. Or they are a stack, which takes the same
// channels of consecutive rows, and so needs only one share in a parameter's gradient.
constexpr bool kSideBySide = kEngine == Engine::Solo && kMaxWarps == 1;
constexpr bool kStacksRows = kEngine == Engine::Solo && kMaxWarps > 1;
constexpr int kThreadsAcross = kSideBySide ? 4 * kWarpSize : kWarpSize;
constexpr int kColumns = kThreadsAcross / kFolds;

// This thread's column in its block, its slice in its warp, and its warp in its tile or stack.
__device__ inline int place() { return threadIdx.x % kColumns; }
__device__ inline int fold() { return kFolds == 1 ? 0 : threadIdx.x / kColumns; }
__device__ inline int warp() { return kSideBySide ? 0 : threadIdx.y; }

__device__ inline int warps() { return kEngine == Engine::Split ? kMaxWarps : blockDim.y; }
