// The serial engine. A block's warps relay the state: while one walks its slice, the loads of all
// the others are in flight. So registers are the prefetch ring, at any alignment and on any GPU.
#pragma once

#include "scan/config.cuh"

// Warps reach these barriers at different places in the code, which `__syncthreads` forbids.
__device__ inline void wait_turns(int turns) {
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) asm volatile("barrier.sync 0;" ::: "memory");
}

// Returns whether this thread ends up with its column's final `state`.
template <class Pass> __device__ bool run_serial(Pass& pass, Vector& state) {
  __shared__ Vector baton[kWarpSize];
  if (warp() == 0) baton[lane()] = state;

  typename Pass::Slice slice{};
  const int tile_steps = warps() * kSteps;
  int turns_ahead = warp();
  for (i64 tile = 0; tile < pass.steps; tile += tile_steps) {
    pass.load(slice, tile + warp() * kSteps);
    wait_turns(turns_ahead);
    state = baton[lane()];
    pass.run(slice, state);
    baton[lane()] = state;
    wait_turns(1);
    turns_ahead = warps() - 1;
  }
  if (pass.steps > 0) wait_turns(warps() - 1 - warp());
  return warp() == warps() - 1;
}
