// The serial and parallel engines. A block's warps take the slices of its columns in turn, and relay
// the state. While some walk their slices, the loads of the others are in flight. So registers are
// the prefetch ring, at any alignment and on any GPU.
//
// In the parallel engine a warp composes its slice into a map beforehand. With that it hands the
// state on at once, and only then walks its slice, with the cell's own arithmetic.
#pragma once

#include "scan/baton.cuh"

// Takes `final_state` over the steps from `begin` to `end`, which are whole tiles or reach the row's
// end. Returns a rank that is higher for a thread with a later valid step.
template <class Pass, class Carries>
__device__ __forceinline__ unsigned relay(Pass& pass, Baton<Carries>& baton, i64 begin, i64 end, Carries& final_state) {
  unsigned recency = warp() == 0;
  const int tile_steps = warps() * kWarpSteps;
  // Warps past the end take their turns too: the first warp's barrier may be that of
  // `__syncthreads`, so none may leave before it has had its last turn.
  for (i64 tile = begin; tile < end; tile += tile_steps) {
    const i64 first = tile + warp() * kWarpSteps;
    typename Pass::Slice slice{};
    pass.load(slice, first);
    pass.prepare(slice);
    bool owes_baton = warp() + 1 < warps() || tile + tile_steps < end;
    Carries state;
    if constexpr (kEngine == Engine::Parallel) {
      // The compiler would put this off until after the wait, where every warp pays for it.
      const auto maps = computed_now(pass.summarise(slice));
      Carries last = state = first == begin ? final_state : baton.take();
      bool trusted = true;
      maps.apply(last, trusted);
      if (owes_baton && __all_sync(kAllLanes, trusted)) {
        baton.give(last);
        owes_baton = false;
      }
    } else {
      state = first == begin ? final_state : baton.take();
    }
    if constexpr (kEngine != Engine::Parallel && LOOKS_AHEAD) {
      // The next warp need not wait for this one's outputs.
      pass.run_ahead(slice, state, [&](const Carries& last) {
        if (owes_baton) baton.give(last);
      });
    } else {
      pass.run(slice, state);
      if (owes_baton) baton.give(state);
    }
    if (kEngine != Engine::Parallel || slice.has_valid_step()) {
      final_state = state;
      recency = unsigned(first / kWarpSteps) + 2;
    }
  }
  return recency;
}

// Returns whether this thread ends up with its column's final `state`, which starts as the initial
// one. That is the thread with the last valid step, so that the carry equals the last state exactly.
template <class Pass, class Carries> __device__ bool run_relay(Pass& pass, Carries& state) {
  Baton<Carries> baton;
  baton.set_up();
  const unsigned recency = relay(pass, baton, 0, pass.steps, state);
  return kEngine == Engine::Serial ? warp() == warps() - 1 : ranks_highest(recency);
}
