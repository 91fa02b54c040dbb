// Takes a pass along its run.
#pragma once

#include "conv/reach.cuh"
#include "conv/window.cuh"

// Sums values across one axis of a block, through shared memory and in a fixed order.
struct Exchange {
  static constexpr int kSlots = kBands > 1 ? kSteps : sizeof(Vector) < 32 ? 32 / sizeof(Vector) : 1;

  __device__ static Vector& slot(int index, int x, int y, int z) {
    __shared__ Vector slots[kSlots][kMaxThreads];
    return slots[index][(z * kBands + y) * blockDim.x + x];
  }

  __device__ static void put(int index, const Vector& values) { slot(index, threadIdx.x, band(), threadIdx.z) = values; }

  __device__ static Vector sum_over_bands(int index) {
    Vector total = slot(index, threadIdx.x, 0, threadIdx.z);
    each<kBands - 1>([&](int other) { add(total, slot(index, threadIdx.x, other + 1, threadIdx.z)); });
    return total;
  }

  __device__ static Vector sum_over_runs(int index) {
    Vector total{};
#pragma unroll 1
    for (int run = 0; run < blockDim.z; ++run) add(total, slot(index, threadIdx.x, band(), run));
    return total;
  }
};

// A slice is *plain* if no boundary or padding is near. Its steps then need no checks, and so no
// branches, which lets their sums interleave.
template <bool kIsPlain, class Pass, class Slice>
__device__ void take_slice(Pass& pass, const Slice& slice, int first, Vector (&parts)[kSteps]) {
  constexpr int kChains = kIsPlain || kTaps <= 8 || kWidth >= 4 ? 1 : 4 / kWidth;
  each<kSteps>([&](int s) {
    const int reach = !kIsPlain ? pass.reach[first + s] : kBands == 1 ? kFar : slice.last_reach.steps() - (kSteps - 1 - s);
    const bool is_valid = kIsPlain || reach != 0;
    if (!kIsPlain && reach <= 1) pass.window.clear();
    const Vector newest = pass.newest(slice, s, first + s, kIsPlain);
    pass.window.slide(!kHasFlags || reach > band_lag() ? newest : Vector{});
    const Vector part = pass.template apply<kChains>(slice, s, is_valid);
    parts[s] = is_valid ? part : Vector{};
  });
}

// A pass supplies:
//   kLead                               how many steps before its run it has to see, to fill its windows
//   reach, window                       its `ReachTrack`, and the values that its filter lies over
//   load(first)                         a slice's operands, with `last_reach` and `is_plain()`
//   newest(slice, s, step, is_plain)    the value that a step slides into the window
//   apply<kChains>(slice, s, is_valid)  its band's part of that step's result
//   finish(slice, totals, first)        stores the results of some steps
template <class Pass> __device__ void walk(Pass& pass, int steps) {
  int first = -(Pass::kLead + kSteps - 1) / kSteps * kSteps;
  auto next = pass.load(first);
  for (; first < steps; first += kSteps) {
    const auto slice = next;
    if (first + kSteps < steps) next = pass.load(first + kSteps);
    if (first < 0) {
      // Trimming once, in place of a check at each step, saves many registers.
      each<kSteps>([&](int s) { pass.window.slide(pass.newest(slice, s, first + s, false)); });
      if (kHasFlags && first == -kSteps) pass.window.trim(slice.last_reach.steps());
      continue;
    }

    Vector parts[kSteps];
    if (!kHasFlags || slice.is_plain()) {
      take_slice<true>(pass, slice, first, parts);
    } else {
      take_slice<false>(pass, slice, first, parts);
    }
    if (kBands == 1) {
      pass.finish(slice, parts, first);
      continue;
    }

    __syncthreads();
    each<kSteps>([&](int s) { Exchange::put(s, parts[s]); });
    __syncthreads();
    constexpr int kTurn = kSteps % kBands == 0 ? kSteps / kBands : 1;  // the steps that a band finishes at once
#pragma unroll 1
    for (int turn = band() * kTurn; turn < kSteps; turn += kBands * kTurn) {
      Vector totals[kTurn];
      each<kTurn>([&](int s) { totals[s] = Exchange::sum_over_bands(turn + s); });
      pass.finish(slice, totals, first + turn);
    }
  }
}
