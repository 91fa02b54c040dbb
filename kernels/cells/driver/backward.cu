// The backward pass of any cell. Given the saved states it is a linear scan over the state's
// cotangent. The host flips time, so the forward pass's previous step is the next one here.

#include "scan/engine.cuh"
#include "cells/driver/slice.cuh"
#include "scan/shares.cuh"
#include CELL_HEADER

struct Arguments {
  SweepArguments sweep;
  Operand states;
  Operand d_output;
  Operand d_final_carry;
  Operand d_inputs[kInputs];
  Operand d_initial_carry;
  State* shares[kParams];  // each [stacks, tiles, channels], or null if that gradient is not wanted
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the host lays the arguments out differently");

template <class Cell> struct BackwardPass : Sweep {
  using Map = AffineMap;

  struct Slice : StepSlice {
    Stream<Saved>::Value states[kSteps + 1];
    Stream<Data>::Value d_output[kSteps];
  };

  Stream<Saved> states;
  Stream<Data> d_output;
  Stream<Data> d_inputs[kInputs];
  Vector initial_carry;
  Vector d_params[kParams] = {};

  __device__ explicit BackwardPass(const Arguments& arguments)
      : Sweep(arguments.sweep),
        states(Stream<Saved>::of(arguments.states, column)),
        d_output(Stream<Data>::of(arguments.d_output, column)),
        initial_carry(column.read(arguments.sweep.initial_carry)) {
    each<kInputs>([&](int i) { d_inputs[i] = Stream<Data>::of(arguments.d_inputs[i], column); });
  }

  __device__ void load(Slice& slice, i64 first) const {
    auto next_state = states.from(first);
    auto next_d_output = d_output.from(first);
    Sweep::load(slice, first, [&](int step) {
      slice.states[step] = next_state.load();
      slice.d_output[step] = next_d_output.load();
    });
    if (slice.remaining > kSteps) slice.states[kSteps] = next_state.load();
    warm(first, states, d_output);
  }

  __device__ Gradients pull_back(const Slice& slice, int step, Flag flag, int c, Cotangents cotangents) const {
    State previous = slice.states[step + 1][c];
    if (flag.is_fed || step + 1 == slice.remaining) previous = initial_carry.at[c];
    if (flag.is_fresh) previous = 0;
    Gradients d = Cell::pull_back(view(slice, step, flag, c), previous, slice.states[step][c], cotangents);
    if (flag.is_fresh) d.previous = 0;
    return d;
  }

  __device__ Maps<Map> summarise(const Slice& slice) const {
    constexpr State kNothing = -State(0);  // unlike +0, the compiler may drop it from a sum
    auto maps = Maps<Map>::identity();
    slice.each_slot([&](int step, Flag flag) {
      each<kWidth>([&](int c) {
        const State slope = pull_back(slice, step, flag, c, {1, kNothing}).previous;
        const State offset = pull_back(slice, step, flag, c, {kNothing, slice.d_output[step][c]}).previous;
        if (!flag.is_padding) maps.at[c].then(slope, offset);
      });
    });
    return maps;
  }

  __device__ void run(const Slice& slice, Vector& d_state) {
    Stream<Data> next_d_inputs[kInputs];
    each<kInputs>([&](int i) { next_d_inputs[i] = d_inputs[i].from(slice.first); });
    Vector subtotals[kParams] = {};  // summing in two levels keeps the error down for long rows
    slice.each_step([&](int step, Flag flag) {
      Vector gradients[kInputs] = {};
      each<kWidth>([&](int c) {
        const Gradients d = pull_back(slice, step, flag, c, {d_state.at[c], slice.d_output[step][c]});
        if (flag.is_padding) return;
        d_state.at[c] = d.previous;
        each<kInputs>([&](int i) { gradients[i].at[c] = d.input[i]; });
        each<kParams>([&](int p) { subtotals[p].at[c] += d.param[p]; });
      });
      each<kInputs>([&](int i) { next_d_inputs[i].store(gradients[i]); });
    });
    each<kParams>([&](int p) { each<kWidth>([&](int c) { d_params[p].at[c] += subtotals[p].at[c]; }); });
  }
};

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    KERNEL(const Arguments arguments) {
  Folded<BackwardPass<CELL>> pass(arguments);
  Vector d_state = pass.column.read(arguments.d_final_carry);
  if (run_engine(pass, arguments.sweep.extents, d_state)) pass.column.write(arguments.d_initial_carry, d_state);
  each<kParams>([&](int p) {
    if (arguments.shares[p]) write_share(arguments.sweep.extents, pass.column, pass.d_params[p], arguments.shares[p]);
  });
}
