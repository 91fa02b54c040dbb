// The serial and parallel engines. A block's warps take the slices of its columns in turn, and relay
// the state. While some walk their slices, the loads of the others are in flight. So registers are
// the prefetch ring, at any alignment and on any GPU.
//
// In the parallel engine a warp composes its slice into a map beforehand. With that it hands the
// state on at once, and only then walks its slice, with the cell's own arithmetic.
#pragma once

#include "scan/baton.cuh"

// Returns whether this thread ends up with its column's `final_state`, which starts as the initial
// one. That is the thread with the last valid step, so that the carry equals the last state exactly.
template <class Pass, class Carries> __device__ bool run_relay(Pass& pass, Carries& final_state) {
  Baton<Carries> baton;
  baton.set_up();
  unsigned recency = warp() == 0;
  const int tile_steps = warps() * kWarpSteps;
  // Warps past the end take their turns too: the first warp's barrier may be that of
  // `__syncthreads`, so none may leave before it has had its last turn.
  for (i64 tile = 0; tile < pass.steps; tile += tile_steps) {
    const i64 first = tile + warp() * kWarpSteps;
    typename Pass::Slice slice{};
    pass.load(slice, first);
    pass.prepare(slice);
    bool owes_baton = warp() + 1 < warps() || tile + tile_steps < pass.steps;
    Carries state;
    if constexpr (kEngine == Engine::Parallel) {
      // The compiler would put this off until after the wait, where every warp pays for it.
      const auto maps = computed_now(pass.summarise(slice));
      Carries end = state = first == 0 ? final_state : baton.take();
      bool trusted = true;
      maps.apply(end, trusted);
      if (owes_baton && __all_sync(kAllLanes, trusted)) {
        baton.give(end);
        owes_baton = false;
      }
    } else {
      state = first == 0 ? final_state : baton.take();
#if LOOKS_AHEAD
      // The next warp need not wait for this one's outputs. The compiler shares the two walks.
      const auto end = pass.end_of(slice, state);
      if (owes_baton) baton.give(end);
      owes_baton = false;
#endif
    }
    pass.run(slice, state);
    if (owes_baton) baton.give(state);
    if (kEngine == Engine::Serial || slice.has_valid_step()) {
      final_state = state;
      recency = unsigned(first / kWarpSteps) + 2;
    }
  }
  return kEngine == Engine::Serial ? warp() == warps() - 1 : ranks_highest(recency);
}
