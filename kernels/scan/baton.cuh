// Hands the state of a block's columns from each warp to the next in a ring, and finds who ends with it.
#pragma once

#include "scan/signals.cuh"

// Only the taker waits, so the other warps go on loading and computing. The rules of `Signals` apply.
template <class Carries> class Baton {
  Signals signals_;

  __device__ static Carries& slot() {
    __shared__ Carries states[kWarpSize];
    return states[lane()];
  }

 public:
  __device__ void set_up() const { signals_.set_up(); }

  __device__ void give(const Carries& state) const {
    slot() = state;
    signals_.send(warp() + 1 < warps() ? warp() + 1 : 0);
  }

  __device__ Carries take() {
    signals_.wait();
    return slot();
  }
};

// Whether no other thread of this column has a higher `rank`.
__device__ inline bool ranks_highest(unsigned rank) {
  __shared__ unsigned highest[kWarpSize];
  if (warp() == 0) highest[lane()] = 0;
  __syncthreads();
  atomicMax(&highest[lane()], rank);
  __syncthreads();
  return rank == highest[lane()];
}
