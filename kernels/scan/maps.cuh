// Closed forms for a run of steps: the state after it, as a function of the state before.
//
// Composition can overflow, or cancel, where a loop does not. So `apply` clears `trusted` unless
// the map is tame and its result finite, and the engine then walks the steps one by one.
#pragma once

#include "scan/tiling.cuh"

// A steeper map would lose more than half of float32's digits to cancellation.
constexpr State kSteepestSlope = 4096;

// One map for each of a thread's channels.
template <class Map> struct Maps {
  Map at[kWidth];

  __device__ static Maps identity() {
    Maps maps;
    each<kWidth>([&](int c) { maps.at[c] = Map::identity(); });
    return maps;
  }

  __device__ void then(const Maps& next) {
    each<kWidth>([&](int c) { at[c].then(next.at[c]); });
  }

  template <class Carry> __device__ void apply(Wide<Carry>& state, bool& trusted) const {
    each<kWidth>([&](int c) { state.at[c] = at[c].apply(state.at[c], trusted); });
  }
};
