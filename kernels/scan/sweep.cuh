// What both passes of a cell program do with its arrays. rust/cuda/src/scan/variant.rs defines the
// macros and writes call.cuh, and rust/ir/src/cuda.rs writes cell.cuh.
#pragma once

#include "generated/cell.cuh"
#include "scan/memory.cuh"

#include "generated/call.cuh"

constexpr int kInterval = INTERVAL;  // from one saved state to the next, or 0 if none are saved

struct Arguments {
  Extents extents;
  Operand operands[kOperands];
  State* shares[kShares];  // each [stacks, tiles, channels], or null if that gradient is not wanted
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the host lays the arguments out differently");

// What the pass hands from step to step.
#if BACKWARD
using Carry = Adjoints;
__device__ inline Carry& carry_of(Step& step) { return step.adjoint; }
__device__ inline Carry carried_on(const Step& step) { return previous_adjoints(step); }
#else
using Carry = States;
__device__ inline Carry& carry_of(Step& step) { return step.state; }
__device__ inline Carry carried_on(const Step& step) { return next_states(step); }
#endif

template <class T> struct StreamFor { using Type = Stream<T>; };
template <> struct StreamFor<bool> { using Type = Stream<u8>; };
template <class T> using StreamOf = typename StreamFor<T>::Type;

// Writes field `index` of each channel's tuple.
template <class Stream, class Values, class Index> __device__ void store_field(Stream stream, const Wide<Values>& values, Index index) {
  Wide<decltype(+values.at[0][index])> fields;
  each<kWidth>([&](int c) { fields.at[c] = values.at[c][index]; });
  stream.store(fields);
}

// Runs `body(step)` on a slice's steps in the pass's order, as far as they exist. Only a short slice
// pays for the checks.
template <class Body> __device__ __forceinline__ void each_step(int count, Body body) {
  const auto in_order = [](int turn) { return BACKWARD ? kSteps - 1 - turn : turn; };
  if (count == kSteps) return each<kSteps>([&](int turn) { body(in_order(turn)); });
  each<kSteps>([&](int turn) {
    if (in_order(turn) < count) body(in_order(turn));
  });
}

template <class Stream> struct Loaded {
  typename Stream::Value at[kSteps];
};

struct InputSlice {
  i64 begin;  // its earliest step, in the forward pass's order
  int count;
  InputStreams::Of<Loaded> inputs;

  __device__ bool has_valid_step() const { return count > 0; }
};

struct Sweep {
  const Arguments& arguments;
  Column column;
  i64 steps;
  InputStreams inputs;
  OutputStreams outputs;
  Wide<Params> params;

  __device__ explicit Sweep(const Arguments& arguments)
      : arguments(arguments),
        column(arguments.extents),
        steps(arguments.extents.steps),
        inputs(streams<InputStreams>(kInputs)),
        outputs(streams<OutputStreams>(kOutputs)),
        params(read<Params>(kParams, 0)) {}

  // Those of the operands from `first` on.
  template <class Streams> __device__ Streams streams(int first) const {
    Streams streams;
    each_index<Streams::kSize>([&](auto i) { streams[i] = streams[i].of(arguments.operands[first + i.value], column); });
    return streams;
  }

  // Reads one of the `slot`s that some operands have along time. One that was left out is 0.
  template <class Values> __device__ Wide<Values> read(int first, i64 slot) const {
    const auto sources = streams<typename Values::template Of<StreamOf>>(first);
    Wide<Values> values{};
    each_index<Values::kSize>([&](auto i) {
      if (!arguments.operands[first + i.value].start) return;
      const auto loaded = sources[i].from(slot).load();
      each<kWidth>([&](int c) { values.at[c][i] = loaded[c]; });
    });
    return values;
  }

  template <class Values> __device__ void write(int first, i64 slot, const Wide<Values>& values) const {
    const auto sinks = streams<typename Values::template Of<StreamOf>>(first);
    each_index<Values::kSize>([&](auto i) {
      if (column.exists && arguments.operands[first + i.value].start) store_field(sinks[i].from(slot), values, i);
    });
  }

  // Starts the loads of the slice at `begin`, and warms the cache with the one `lead` steps from it.
  __device__ __forceinline__ void load(InputSlice& slice, i64 begin, i64 lead) const {
    slice.begin = begin;
    slice.count = column.exists && begin >= 0 ? max(i64(0), min(steps - begin, i64(kSteps))) : 0;
    InputStreams next;
    each_index<Inputs::kSize>([&](auto i) { next[i] = inputs[i].from(begin); });
    const auto load_step = [&](int step) {
      each_index<Inputs::kSize>([&](auto i) { slice.inputs[i].at[step] = next[i].load(); });
    };
    slice.count == kSteps ? each<kSteps>(load_step) : each_below<kSteps - 1>(slice.count, load_step);
    if (!kWarms || begin + lead < 0 || begin + lead + kSteps > steps) return;
    each_index<Inputs::kSize>([&](auto i) { inputs[i].warm(begin + lead); });
  }

  // What the cell sees of one channel at one step, but for the states and adjoints.
  __device__ Step view(const InputSlice& slice, int step, int c) const {
    Step view{};
    view.param = params.at[c];
    each_index<Inputs::kSize>([&](auto i) { view.input[i] = slice.inputs[i].at[step][c]; });
    return view;
  }

  // The outputs from a slice's first step in the pass's order, whether or not that exists.
  __device__ OutputStreams outputs_from(const InputSlice& slice) const {
    OutputStreams next;
    each_index<Outputs::kSize>([&](auto i) {
      next[i] = outputs[i].from(slice.begin + (BACKWARD ? kSteps - 1 : 0));
      if (BACKWARD) next[i].step_stride = -next[i].step_stride;
    });
    return next;
  }

  // Moves on a step, and writes the outputs unless that one is past the end.
  __device__ static void put(OutputStreams& next, const Wide<Outputs>& values, bool exists) {
    each_index<Outputs::kSize>([&](auto i) {
      if (exists) store_field(next[i], values, i);
      next[i].start += next[i].step_stride;
    });
  }
};
