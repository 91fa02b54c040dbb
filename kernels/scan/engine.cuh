// Runs a pass on the engine that the plan chose. A pass is a `Sweep` that supplies:
//
//   Slice                       a slice's operands, in registers
//   load(Slice&, i64 first)     starts their loads
//   run(Slice, Vector& state)   walks the steps, and stores their results
//   summarise(Slice)            composes the steps into `Maps<Map>` (not for the serial engine)
#pragma once

#include "scan/memory.cuh"
#include "scan/parallel.cuh"
#include "scan/serial.cuh"

// Goes from the state in `first` to the one in `last`.
template <class Pass>
__device__ void run_engine(Pass& pass, const Extents& extents, const Operand& first, const Operand& last) {
  Vector state = pass.column.read(first);
  bool holds_last;
  if constexpr (kEngine == Engine::Serial) {
    holds_last = run_serial(pass, state);
  } else if constexpr (kEngine == Engine::Parallel) {
    holds_last = run_parallel(pass, state);
  } else {
    holds_last = run_split(pass, extents, state);
  }
  if (holds_last) pass.column.write(last, state);
}
