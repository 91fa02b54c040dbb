// Hands the state of a block's columns from each warp to the next, in a ring.
#pragma once

#include "scan/config.cuh"

// Each warp waits at a barrier of its own, so the others go on loading and computing.
class Baton {
  __device__ static Vector& slot() {
    __shared__ Vector states[kWarpSize];
    return states[lane()];
  }

  // A barrier counts two warps: the giver, and the taker.
  template <bool kWaits> __device__ __forceinline__ static void arrive(int barrier) {
    if (kWaits) {
      asm volatile("barrier.sync %0, 64;" ::"r"(barrier) : "memory");
    } else {
      asm volatile("barrier.arrive %0, 64;" ::"r"(barrier) : "memory");
    }
  }

  // Unless each barrier is named by a constant, a block reserves all 16, and fewer blocks may fit.
  template <bool kWaits> __device__ __forceinline__ static void meet(int taker) {
    if (kMaxWarps == 16) return arrive<kWaits>(taker);
    each<kMaxWarps>([&](int barrier) {
      if (barrier == taker) arrive<kWaits>(barrier);
    });
  }

 public:
  // The whole warp must call both.
  __device__ static void give(const Vector& state) {
    slot() = state;
    meet<false>(warp() + 1 < warps() ? warp() + 1 : 0);
  }

  __device__ static Vector take() {
    meet<true>(warp());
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
