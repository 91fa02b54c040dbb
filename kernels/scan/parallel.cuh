// The engine that is parallel in time. For each tile, every warp composes its slice into a map.
// One warp chains the maps to find the state at which each slice starts. Then all warps walk their
// slices at once, with the cell's own arithmetic. Memory is read and written once.
#pragma once

#include "scan/memory.cuh"
#include "scan/serial.cuh"

// Leaves each slice's first state in `starts`. Returns whether all of them can be trusted.
template <class Pass>
__device__ bool find_starts(const Pass& pass, const typename Pass::Slice& slice, const Vector& baton,
                            Vector (&starts)[kMaxWarps][kWarpSize]) {
  __shared__ typename Pass::Map maps[kMaxWarps][kWidth][kWarpSize];
  typename Pass::Map own[kWidth];
  pass.summarise(slice, own);
  each<kWidth>([&](int c) { maps[warp()][c][lane()] = own[c]; });
  __syncthreads();

  bool trusted = true;
  if (warp() == 0) {
    Vector state = starts[0][lane()] = baton;
    // Maps are fetched several at a time, which keeps shared memory's latency off the chain.
    constexpr int kBatch = kWidth < 4 && kMaxWarps % 4 == 0 ? 4 / kWidth : 1;
#pragma unroll 1
    for (int first = 0; first + 1 < warps(); first += kBatch) {
      typename Pass::Map batch[kBatch][kWidth];
      each<kBatch>([&](int b) { each<kWidth>([&](int c) { batch[b][c] = maps[first + b][c][lane()]; }); });
      each<kBatch>([&](int b) {
        if (first + b + 1 >= warps()) return;
        each<kWidth>([&](int c) { state.at[c] = batch[b][c].apply(state.at[c], trusted); });
        starts[first + b + 1][lane()] = state;
      });
    }
  }
  return __syncthreads_and(trusted);
}

// Whether no other thread of this column has a higher `rank`.
__device__ inline bool ranks_highest(unsigned rank) {
  __shared__ unsigned highest[kWarpSize];
  if (warp() == 0) highest[lane()] = 0;
  __syncthreads();
  atomicMax(&highest[lane()], rank);
  __syncthreads();
  return rank == highest[lane()];
}

// Returns whether this thread ends up with its column's `final_state`, which starts as the initial
// one. That is the thread with the last valid step, so that the carry equals the last state exactly.
template <class Pass> __device__ bool run_parallel(Pass& pass, Vector& final_state) {
  __shared__ Vector baton[kWarpSize];
  __shared__ Vector starts[kMaxWarps][kWarpSize];
  if (warp() == 0) baton[lane()] = final_state;
  unsigned recency = warp() == 0;

  typename Pass::Slice slice{}, next{};
  const int tile_steps = warps() * kSteps;
  if (kPrefetch) pass.load(next, warp() * kSteps);
  for (i64 tile = 0; tile < pass.steps; tile += tile_steps) {
    if (kPrefetch) {
      slice = next;
      pass.load(next, tile + tile_steps + warp() * kSteps);
    } else {
      pass.load(slice, tile + warp() * kSteps);
    }
    const bool in_turns = !find_starts(pass, slice, baton[lane()], starts);

    if (in_turns) wait_turns(warp());
    Vector state = in_turns ? baton[lane()] : starts[warp()][lane()];
    pass.run(slice, state);
    if (in_turns || warp() == warps() - 1) baton[lane()] = state;
    if (in_turns) wait_turns(warps() - warp());

    if (slice.has_valid_step()) {
      final_state = state;
      recency = unsigned(slice.first / kSteps) + 2;
    }
  }
  return ranks_highest(recency);
}

// Runs `pass` on the engine that the plan chose, from the state in `first` to the one in `last`.
template <class Pass> __device__ void run_engine(Pass& pass, const Operand& first, const Operand& last) {
  Vector state = pass.column.read(first);
  bool holds_last;
  if constexpr (kParallel) {
    holds_last = run_parallel(pass, state);
  } else {
    holds_last = run_serial(pass, state);
  }
  if (holds_last) pass.column.write(last, state);
}
