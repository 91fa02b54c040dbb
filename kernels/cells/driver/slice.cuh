// The operands that both passes read, and a slice of them held in registers.
#pragma once

#include "cells/driver/cell.cuh"
#include "cells/driver/flags.cuh"

struct SweepArguments {
  Extents extents;
  Operand inputs[kInputs];
  Operand params[kParams];
  Operand mask;
  Operand flags;
  Operand initial_carry;
};

struct StepSlice {
  i64 first;
  int remaining;  // the steps from `first` to the end, counted as far as kSteps + 1
  Stream<Data>::Value inputs[kInputs][kSteps];
  Stream<Mask, kMaskPerChannel>::Value mask[kSteps];
  u8 loaded_flag;
  SliceFlags flags;

  // Runs `body(step)` on each step that exists. Only a row's last slice pays for the checks.
  template <class Body> __device__ __forceinline__ void each_index(Body body) const {
    if (remaining >= kSteps) {
      each<kSteps>(body);
    } else {
      each_below<kSteps - 1>(remaining, body);
    }
  }

  // Runs `body(step, flag)` likewise. Only a slice with a boundary or padding pays for its flags.
  template <class Body> __device__ __forceinline__ void each_step(Body body) const {
    if (remaining >= kSteps && !flags.any()) {
      each<kSteps>([&](int step) { body(step, Flag{}); });
    } else {
      each_below<kHasFlags ? kSteps : kSteps - 1>(remaining, [&](int step) { body(step, flags[step]); });
    }
  }

  // The same, but on past the end, where the operands are 0. That saves the checks when composing a
  // map, since no step follows that of a row's last slice.
  template <class Body> __device__ __forceinline__ void each_slot(Body body) const {
    if (flags.any()) {
      each<kSteps>([&](int step) { body(step, flags[step]); });
    } else {
      each<kSteps>([&](int step) { body(step, Flag{}); });
    }
  }

  __device__ bool has_valid_step() const { return min(remaining, kSteps) > (kHasFlags ? __popc(flags.padding) : 0); }
};

// The part of a pass that does not depend on its direction.
struct Sweep {
  Column column;
  i64 steps, lead;
  Stream<Data> inputs[kInputs];
  Stream<Mask, kMaskPerChannel> mask;
  FlagReader flags;
  Vector params[kParams];

  __device__ explicit Sweep(const SweepArguments& arguments)
      : column(arguments.extents),
        steps(arguments.extents.steps),
        lead(arguments.extents.lead),
        mask(decltype(mask)::of(arguments.mask, column)),
        flags(arguments.flags, column) {
    each<kInputs>([&](int i) { inputs[i] = Stream<Data>::of(arguments.inputs[i], column); });
    each<kParams>([&](int p) { params[p] = column.read(arguments.params[p]); });
  }

  __device__ int steps_from(i64 first, int limit) const { return max(i64(0), min(steps - first, i64(limit))); }

  // Starts the loads of the slice at `first`, with those of `also(step)`. Nothing waits for them.
  template <class Also> __device__ __forceinline__ void load(StepSlice& slice, i64 first, Also also) const {
    slice.first = first;
    slice.remaining = column.exists ? steps_from(first, kSteps + 1) : 0;
    slice.loaded_flag = flags.load(first, steps_from(first, kSteps));
    Stream<Data> next_inputs[kInputs];
    each<kInputs>([&](int i) { next_inputs[i] = inputs[i].from(first); });
    auto next_mask = mask.from(first);
    slice.each_index([&](int step) {
      each<kLoadedInputs>([&](int i) { slice.inputs[i][step] = next_inputs[i].load(); });
      if (kHasMask) slice.mask[step] = next_mask.load();
      also(step);
    });
  }

  // Brings the slice that is `lead` steps after `first` into the L2 cache, with the streams in `also`.
  template <class... Streams> __device__ void warm(i64 first, const Streams&... also) const {
    first += lead;
    if (!kWarms || first + kSteps > steps) return;
    each<kLoadedInputs>([&](int i) { inputs[i].warm(first); });
    if (kHasMask && kMaskPerChannel) mask.warm(first);
    (also.warm(first), ...);
  }

  __device__ void prepare(StepSlice& slice) const {
    slice.flags = flags.gather(slice.first, steps_from(slice.first, kSteps), slice.loaded_flag);
  }

  __device__ Step view(const StepSlice& slice, int step, Flag flag, int channel) const {
    Step view;
    each<kInputs>([&](int i) { view.input[i] = slice.inputs[i][step][channel]; });
    each<kParams>([&](int p) { view.param[p] = params[p].at[channel]; });
    view.mask = slice.mask[step][channel];
    view.is_fresh = flag.is_fresh;
    return view;
  }
};
