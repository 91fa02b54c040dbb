// What a convolution kernel is specialised on. rust/cuda/src/conv/program.rs defines the macros.
#pragma once

#include "common/operand.cuh"

using Data = DATA;          // inputs, outputs and their gradients
using Position = POSITION;  // the type of `first_step`

constexpr int kFilter = FILTER;  // W
constexpr bool kBackward = BACKWARD;
constexpr bool kSilu = SILU;
constexpr bool kHasSlopes = HAS_SLOPES;  // SiLU's slopes go from one pass to the other
constexpr bool kRecomputes = kBackward && kSilu && !kHasSlopes;
constexpr bool kHasFlags = HAS_FLAGS;
constexpr bool kHasCarry = HAS_CARRY;
constexpr bool kWantsInputGradient = WANTS_INPUT_GRADIENT;  // of x, or of the carry
constexpr bool kWantsFilterGradient = WANTS_FILTER_GRADIENT;

// A thread walks a run of one column, a slice of `kSteps` steps at a time, with a band of the filter
// in registers. A block's x axis runs over columns, its y axis over bands and its z axis over runs.
constexpr int kSteps = STEPS;
constexpr int kBands = BANDS;
constexpr int kMaxThreads = MAX_THREADS;
constexpr int kMinBlocks = MIN_BLOCKS;

// The first bands have `kTaps` taps and the rest one fewer. Padding the filter with zeros instead
// would spread a NaN too far.
constexpr int kTaps = (kFilter + kBands - 1) / kBands;
constexpr int kFullBands = kFilter - kBands * (kTaps - 1);

__device__ inline int band() { return kBands == 1 ? 0 : threadIdx.y; }
__device__ inline bool has_tap(int tap) { return tap < kTaps - 1 || kFullBands == kBands || band() < kFullBands; }
// How many steps back this thread's first tap reads.
__device__ inline int band_lag() { return band() * (kTaps - 1) + min(band(), kFullBands); }
