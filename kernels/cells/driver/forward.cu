// The forward pass of any cell.

#include "scan/engine.cuh"
#include "cells/driver/slice.cuh"
#include CELL_HEADER

struct Arguments {
  SweepArguments sweep;
  Operand output;
  Operand states;
  Operand final_carry;
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the host lays the arguments out differently");

template <class Cell> struct ForwardPass : Sweep {
  using Gates = typename Cell::Gates;

  struct Slice : StepSlice {
    Gates gates[kSteps][kWidth];
  };

  Stream<Data> output;
  Stream<Saved> states;

  __device__ explicit ForwardPass(const Arguments& arguments)
      : Sweep(arguments.sweep),
        output(Stream<Data>::of(arguments.output, column)),
        states(Stream<Saved>::of(arguments.states, column)) {}

  __device__ void load(Slice& slice, i64 first) const {
    Sweep::load(slice, first, [](int) {});
    warm(first);
  }

  __device__ void prepare(Slice& slice) const {
    Sweep::prepare(slice);
    if (!kKeepsGates) return;
    each<kSteps>([&](int step) {
      each<kWidth>([&](int c) { slice.gates[step][c] = Cell::gates(view(slice, step, slice.flags[step], c)); });
    });
  }

  __device__ Gates gates(const Slice& slice, int step, Flag flag, int c) const {
    return kKeepsGates ? slice.gates[step][c] : Cell::gates(view(slice, step, flag, c));
  }

  __device__ void run(const Slice& slice, Vector& state) const {
    auto next_output = output.from(slice.first);
    auto next_state = states.from(slice.first);
    slice.each_step([&](int step, Flag flag) {
      Vector outputs{}, saved{};
      each<kWidth>([&](int c) {
        const State previous = flag.is_fresh ? 0 : state.at[c];
        const State next = Cell::advance(gates(slice, step, flag, c), previous);
        const State result = Cell::output(view(slice, step, flag, c), previous, next);
        if (flag.is_padding) return;
        state.at[c] = saved.at[c] = next;
        outputs.at[c] = result;
      });
      next_output.store(outputs);
      if (kWritesStates) next_state.store(saved);
    });
  }

#if COMPOSES
  using Map = typename Cell::Map;

  __device__ Maps<Map> summarise(const Slice& slice) const {
    auto maps = Maps<Map>::identity();
    slice.each_slot([&](int step, Flag flag) {
      each<kWidth>([&](int c) {
        if (flag.is_fresh) maps.at[c] = Map::zero();
        if (!flag.is_padding) Cell::compose(maps.at[c], gates(slice, step, flag, c));
      });
    });
    return maps;
  }
#endif
};

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    KERNEL(const Arguments arguments) {
  Folded<ForwardPass<CELL>> pass(arguments);
  Vector state = pass.column.read(arguments.sweep.initial_carry);
  if (run_engine(pass, arguments.sweep.extents, state)) pass.column.write(arguments.final_carry, state);
}
