// Folds a warp along time: `kFolds` of its lanes share a column, and hold consecutive slices of it.
// To the engines, those slices are one.
//
// That keeps accesses close together where rows have few channels, and makes tiles longer.
#pragma once

#include "scan/maps.cuh"

// The `value` of the lane that holds this column's slice number `source`. The whole warp must call it.
template <class T> __device__ T from_fold(T value, int source) {
  return with_words(value, [&](unsigned& word) { word = __shfl_sync(kAllLanes, word, source * kColumns + place()); });
}

template <class Pass, bool = (kFolds > 1)> struct Folded : Pass {
  using Pass::Pass;
};

template <class Pass> struct Folded<Pass, true> : Pass {
  using Pass::Pass;
  using Map = typename Pass::Map;

  struct Slice : Pass::Slice {
    Maps<Map> before;  // over the earlier folds
    int last_valid;    // the last fold that has a valid step, or -1

    __device__ bool has_valid_step() const { return last_valid >= 0; }
  };

  __device__ void load(Slice& slice, i64 first) const { Pass::load(slice, first + fold() * kSteps); }

  __device__ void prepare(Slice& slice) const {
    constexpr unsigned kFirstColumn = kAllLanes / ((1u << kColumns) - 1);  // a bit for each of its lanes
    Pass::prepare(slice);
    const unsigned valid = __ballot_sync(kAllLanes, slice.Pass::Slice::has_valid_step()) >> place() & kFirstColumn;
    slice.last_valid = valid ? (31 - __clz(valid)) / kColumns : -1;
  }

  __device__ Maps<Map> summarise(Slice& slice) const {
    auto maps = Pass::summarise(slice);
#pragma unroll
    for (int distance = 1; distance < kFolds; distance *= 2) {
      auto longer = from_fold(maps, fold() - distance);
      longer.then(maps);
      if (fold() >= distance) maps = longer;
    }
    slice.before = from_fold(maps, fold() - 1);
    return from_fold(maps, kFolds - 1);
  }

  template <class Carries> __device__ void run(const Slice& slice, Carries& state) {
    Carries own = state;
    bool trusted = true;
    if (fold() > 0) slice.before.apply(own, trusted);
    // If a start cannot be trusted, the folds take turns.
    const bool at_once = __all_sync(kAllLanes, trusted);
#pragma unroll 1
    for (int turn = 0; turn < (at_once ? 1 : kFolds); ++turn) {
      if (!at_once) own = state;
      if (at_once || fold() == turn) Pass::run(slice, own);
      state = from_fold(own, at_once ? max(slice.last_valid, 0) : turn);
    }
  }
};
