// The engine that is parallel in time. For each tile, every warp composes its slice into a map.
// One warp chains the maps to find the state at which each slice starts. Then all warps walk their
// slices at once, with the cell's own arithmetic. Memory is read and written once.
//
// A block takes all the tiles of its columns in turn or, if time is split, a single one.
#pragma once

#include "scan/look_back.cuh"
#include "scan/serial.cuh"
#include "scan/shared_maps.cuh"

// Whether no other thread of this column has a higher `rank`.
__device__ inline bool ranks_highest(unsigned rank) {
  __shared__ unsigned highest[kWarpSize];
  if (warp() == 0) highest[lane()] = 0;
  __syncthreads();
  atomicMax(&highest[lane()], rank);
  __syncthreads();
  return rank == highest[lane()];
}

// Takes `baton` from a tile's first state to its last, and returns the last state of this thread's
// slice. `before_chaining(maps)` may still change the first warp's `baton`.
template <class Pass, class Hook>
__device__ __forceinline__ Vector run_tile(Pass& pass, const typename Pass::Slice& slice, Vector& baton,
                                           Hook before_chaining) {
  using Map = typename Pass::Map;
  __shared__ SharedMaps<Map> maps;
  __shared__ Vector starts[kMaxWarps][kWarpSize];
  maps.put(warp(), pass.summarise(slice));
  __syncthreads();
  before_chaining(maps);

  bool trusted = true;
  if (warp() == 0) {
    Vector state = starts[0][lane()] = baton;
    maps.each_slot(warps() - 1, [&](int slot, const Maps<Map>& map) {
      map.apply(state, trusted);
      starts[slot + 1][lane()] = state;
    });
  }
  // If a start cannot be trusted, the warps relay the state as in the serial engine.
  const bool in_turns = !__syncthreads_and(trusted);

  if (in_turns) wait_turns(warp());
  Vector state = in_turns ? baton : starts[warp()][lane()];
  pass.run(slice, state);
  if (in_turns || warp() == warps() - 1) baton = state;
  if (in_turns) wait_turns(warps() - warp());
  return state;
}

// Returns whether this thread ends up with its column's `final_state`, which starts as the initial
// one. That is the thread with the last valid step, so that the carry equals the last state exactly.
template <class Pass> __device__ bool run_parallel(Pass& pass, Vector& final_state) {
  __shared__ Vector baton[kWarpSize];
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
    const Vector state = run_tile(pass, slice, baton[lane()], [](const auto&) {});
    if (slice.has_valid_step()) {
      final_state = state;
      recency = unsigned(slice.first / kSteps) + 2;
    }
  }
  return ranks_highest(recency);
}

// The same, for a block that has one tile.
template <class Pass> __device__ bool run_split(Pass& pass, const Extents& extents, Vector& state) {
  __shared__ Vector baton[kWarpSize];
  typename Pass::Slice slice{};
  pass.load(slice, (i64(pass.column.tile) * kMaxWarps + warp()) * kSteps);

  const LookBack<typename Pass::Map> look_back(extents, pass.column);
  state = run_tile(pass, slice, baton[lane()], [&](const auto& maps) {
    look_back.find_start(maps, state);
    if (warp() == 0) baton[lane()] = state;
  });
  if (warp() == kMaxWarps - 1) look_back.post_last_state(state);
  if (pass.column.tile + 1 < extents.tiles) return false;
  return ranks_highest(slice.has_valid_step() ? warp() + 2 : warp() == 0);
}
