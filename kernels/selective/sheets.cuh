// How a block's warps hand each other a value for every step and channel of a slice.
#pragma once

#include "selective/tile.cuh"

// From the warp that owns each run of steps, to all.
class Sheet {
  Run runs_[kWarps][kWarpSize];

 public:
  __device__ Run& own() { return runs_[warp()][lane()]; }
  __device__ Run& operator[](int run) { return runs_[run][lane()]; }
};

// A sum over states, from the warps that walk to the one that owns each run.
class StateSums {
  Sheet parts_[kWalkers];

 public:
  __device__ void add(int round, int run, Run terms) {
    Run& part = parts_[warp()][run];
    if (kRounds > 1 && round > 0) each<kRunSteps>([&](int k) { terms[k] += part[k]; });
    part = terms;
  }

  __device__ Run own() {
    Run sums = parts_[0].own();
    each<kWalkers - 1>([&](int other) {
      const Run part = parts_[other + 1].own();
      each<kRunSteps>([&](int k) { sums[k] += part[k]; });
    });
    return sums;
  }
};

__device__ inline State dot(const Band& left, const Band& right) {
  State sum = left[0] * right[0];
  each<kBandStates - 1>([&](int j) { sum = fma(left[j + 1], right[j + 1], sum); });
  return sum;
}
