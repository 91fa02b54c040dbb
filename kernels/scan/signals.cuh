// Lets one warp of a block wake another, without waiting itself. The woken warp sees its writes.
//
// The whole block must call `set_up` first, and a whole warp the others. A warp may be sent a signal
// only once it has had the last one.
#pragma once

#include "scan/tiling.cuh"

#if __CUDA_ARCH__ >= 900

// A barrier in shared memory for each warp. Older GPUs cannot sleep on one.
class Signals {
  unsigned phase_ = 0;

  __device__ static unsigned barrier_of(int warp) {
    __shared__ unsigned long long barriers[kMaxWarps];
    return __cvta_generic_to_shared(barriers + warp);
  }

 public:
  __device__ void set_up() const {
    if (lane() == 0) asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(barrier_of(warp())) : "memory");
    __syncthreads();
  }

  __device__ void send(int receiver) const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier_of(receiver)) : "memory");
  }

  __device__ void wait() {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
        ::"r"(barrier_of(warp())), "r"(phase_) : "memory");
    phase_ ^= 1;
  }
};

#else

// A named barrier for each warp, which counts the sender and the receiver. The first warp's is also
// that of `__syncthreads`. compute-sanitizer's racecheck does not see the order that these impose.
class Signals {
  // Unless constants name its barriers, a block reserves all 16. Some multiprocessors have no more.
  template <class Arrive> __device__ __forceinline__ static void at_barrier(int warp, Arrive arrive) {
    constexpr bool kHasPlenty = __CUDA_ARCH__ == 700 || __CUDA_ARCH__ == 800;
    if (kHasPlenty || kMaxWarps == 16) return arrive(warp);
    each<kMaxWarps>([&](int barrier) {
      if (barrier == warp) arrive(barrier);
    });
  }

 public:
  __device__ void set_up() const {}

  __device__ void send(int receiver) const {
    at_barrier(receiver, [](int barrier) { asm volatile("barrier.arrive %0, 64;" ::"r"(barrier) : "memory"); });
  }

  __device__ void wait() {
    at_barrier(warp(), [](int barrier) { asm volatile("barrier.sync %0, 64;" ::"r"(barrier) : "memory"); });
  }
};

#endif
