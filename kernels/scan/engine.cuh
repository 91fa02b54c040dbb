// Runs a pass on the engine that the plan chose. A pass is a `Sweep` that supplies:
//
//   Slice                       a slice's operands, in registers
//   load(Slice&, i64 first)     starts their loads
//   prepare(Slice&)             does the work that waits for no other slice; the whole warp must call it
//   run(Slice, state&)          walks the steps, and stores their results
//   run_ahead(Slice, state&, f) the same, but first gives `f` the last state (if LOOKS_AHEAD)
//   leads_in                    while true, walks store nothing (overlapped engine)
#pragma once

#include "scan/folded.cuh"
#include "scan/overlap.cuh"
#include "scan/relay.cuh"
#include "scan/split.cuh"
#include "scan/sweep.cuh"

#if COMPOSES
#include "scan/matrix_map.cuh"
template <class Pass> using OnEngine = Folded<Composed<Pass>>;
#else
template <class Pass> using OnEngine = Pass;
#endif

// The engine in which each thread walks a whole column.
template <class Pass, class Carries> __device__ void run_solo(Pass& pass, Carries& state) {
  for (i64 first = 0; first < pass.steps; first += kSteps) {
    typename Pass::Slice slice{};
    pass.load(slice, first);
    pass.prepare(slice);
    pass.run(slice, state);
  }
}

// Takes `state` over all steps. Returns whether this thread is the one that holds its column's last.
template <class Pass, class Carries> __device__ bool run_engine(Pass& pass, const Extents& extents, Carries& state) {
  if constexpr (kEngine == Engine::Solo) {
    run_solo(pass, state);
    return true;
  } else if constexpr (kEngine == Engine::Split) {
    return run_split(pass, extents, state);
  } else if constexpr (kEngine == Engine::Overlapped) {
    return run_overlapped(pass, extents, state);
  } else {
    return run_relay(pass, state);
  }
}
