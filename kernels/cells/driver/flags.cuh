// The step flags of a slice.
#pragma once

#include "cells/driver/config.cuh"
#include "scan/memory.cuh"

// A `StepFlag`, taken apart. A step that continues has none of these.
struct Flag {
  bool is_padding, is_fresh, is_fed;
};

// For each kind of flag, a bit for each step.
struct SliceFlags {
  static_assert(kSteps <= kWarpSize);
  unsigned padding, fresh, fed;

  __device__ bool any() const { return kHasFlags && (padding | fresh | fed); }

  __device__ Flag operator[](int step) const {
    const unsigned bit = kHasFlags ? 1u << step : 0;
    return {bool(padding & bit), bool(fresh & bit), bool(fed & bit)};
  }
};

// Usually a warp's lanes share a row. Then each loads one step's flag, and a vote spreads them.
class FlagReader {
  static constexpr int kFoldLanes = kWarpSize / kFolds;

  Stream<u8, false> stream_;
  bool shares_row_;

 public:
  __device__ FlagReader(const Operand& flags, const Column& column) : stream_(decltype(stream_)::of(flags, column)) {
    if (!kHasFlags) return;
    const i64 start = reinterpret_cast<i64>(stream_.start);
    shares_row_ = kSteps <= kFoldLanes && __all_sync(kAllLanes, start == __shfl_sync(kAllLanes, start, 0));
  }

  // Starts this lane's load, for the `count` steps from `first`.
  __device__ u8 load(i64 first, int count) const {
    const int step = lane() % kFoldLanes;
    return kHasFlags && step < count ? stream_.from(first + step).load()[0] : u8(kContinue);
  }

  // The whole warp must call it.
  __device__ SliceFlags gather(i64 first, int count, u8 loaded) const {
    SliceFlags flags{};
    if (!kHasFlags) return flags;
    if (shares_row_) {
      const auto steps_with = [&](StepFlag flag) {
        return __ballot_sync(kAllLanes, as_flag(loaded) == flag) >> fold() * kFoldLanes & kAllLanes >> (kWarpSize - kSteps);
      };
      return {steps_with(kPadding), steps_with(kFromNothing), steps_with(kFromCarry)};
    }
    auto next = stream_.from(first);
#pragma unroll 4
    for (int step = 0; step < count; ++step) {
      const StepFlag flag = as_flag(next.load()[0]);
      flags.padding |= unsigned(flag == kPadding) << step;
      flags.fresh |= unsigned(flag == kFromNothing) << step;
      flags.fed |= unsigned(flag == kFromCarry) << step;
    }
    return flags;
  }
};
