// A thread's run of steps, and its view of each array.
//
// Both passes slide a window over the steps behind them: the forward pass over x, and the backward
// pass, for which the host flips time, over the cotangent. The carry is treated as W - 1 more steps
// just before a row's first valid one, so it needs no arithmetic of its own.
#pragma once

#include "conv/config.cuh"

// In the forward pass's order.
__device__ inline i64 first_valid_step(const FilterArguments& arguments, const Place& place) {
  if (!kHasFlags || !kHasCarry || !arguments.first_step.start) return 0;
  return min(max(i64(__ldg(place.in<Position, false>(arguments.first_step))), 0ll), arguments.extents.steps);
}

using Element = Pack<Data, kWidth>;

// The steps of a column that an array holds and a thread needs, counted from the start of its run.
struct Track {
  Element::Bits* origin;
  i64 stride;
  int begin;
  int end;

  __device__ bool holds(int step) const { return step >= begin && step < end; }

  __device__ Element::Bits* at(int step) const {
    auto* address = shifted(origin, step * stride);
    // Hides the product from the compiler, which would otherwise redo it for the steps that follow.
    asm("" : "+l"(address));
    return address;
  }

  template <int kCount> __device__ void store(const Vector (&values)[kCount], int first) const {
    Element elements[kCount];
    each<kCount>([&](int s) { elements[s] = Element::of(values[s].at); });
    auto* next = at(first);
    const auto store_where = [&](auto is_held) {
      each<kCount>([&](int s) {
        if (is_held(first + s)) __stwb(next, elements[s].bits);
        next = shifted(next, stride);
      });
    };
    if (first >= begin && first + kCount <= end) return store_where([](int) { return true; });
    if (first < end && first + kCount > begin) store_where([&](int step) { return holds(step); });
  }

  // Steps that neither this track nor `beyond` holds are 0.
  __device__ void load(Element (&slice)[kSteps], int first, const Track& beyond = {}) const {
    auto* next = at(first);
    if (first >= begin && first + kSteps <= end) {
      each<kSteps>([&](int s) {
        slice[s].bits = __ldg(next);
        next = shifted(next, stride);
      });
      return;
    }
    auto* next_beyond = kHasCarry ? beyond.at(first) : nullptr;
    each<kSteps>([&](int s) {
      slice[s] = {};
      if (holds(first + s)) slice[s].bits = __ldg(next);
      if (beyond.holds(first + s)) slice[s].bits = __ldg(next_beyond);
      next = shifted(next, stride);
      next_beyond = shifted(next_beyond, beyond.stride);
    });
  }
};

// What a block works on: some columns of one share of one group's runs.
struct Assignment {
  i64 column;
  unsigned share;
  unsigned group;

  __device__ explicit Assignment(const Extents& extents) {
    const unsigned tiles = (extents.columns_per_row + blockDim.x - 1) / blockDim.x;
    const unsigned shares = extents.shares;
    unsigned block = blockIdx.x;
    // Has the compiler work this out anew for each run. What it would hoist costs many registers.
    asm volatile("" : "+r"(block));
    column = i64(block % tiles) * blockDim.x + threadIdx.x;
    share = block / tiles % shares;
    group = block / tiles / shares;
  }
};

struct Run : Place {
  bool exists;  // spare threads only take part in barriers
  i64 row;
  i64 start;
  int steps;
  i64 row_steps;
  i64 edge;  // where the carry and the valid steps meet

  // The group's run number `index`.
  __device__ Run(const FilterArguments& arguments, const Assignment& assignment, i64 index) {
    const Extents& extents = arguments.extents;
    const i64 row_in_group = index / extents.runs_per_row;
    exists = assignment.column < extents.columns_per_row && row_in_group < extents.rows_per_group;
    row = assignment.group * extents.rows_per_group + row_in_group;
    move_to(row, assignment.column, extents.batch);
    start = (index - row_in_group * extents.runs_per_row) * extents.run_steps;
    steps = extents.run_steps;
    row_steps = extents.steps;
    const i64 first_valid = exists ? first_valid_step(arguments, *this) : 0;
    edge = kBackward ? row_steps - first_valid : first_valid;
  }

  // In these three, the track's step s is the run's step `s - lag`, and is needed from `-lead` on.

  __device__ Track whole_row(const Operand& operand) const { return track(operand, 0, 0, row_steps, 0, 0); }

  __device__ Track past_carry(const Operand& operand, int lag = 0, int lead = 0) const {
    return track(operand, 0, kBackward ? 0 : edge, kBackward ? edge : row_steps, lag, lead);
  }

  __device__ Track carry(const Operand& operand, int lag = 0, int lead = 0) const {
    if (!kHasCarry) return {};
    const i64 first = kBackward ? edge : edge - (kFilter - 1);
    return track(operand, first, first, first + kFilter - 1, lag, lead);
  }

  // Padding before the first valid step is walked as the carry is, so its results have to be dropped.
  __device__ Vector unless_before_first_valid(int step, const Vector& values) const {
    const bool before = kBackward ? start + step >= edge : start + step < edge;
    return kHasFlags && kHasCarry && before ? Vector{} : values;
  }

  __device__ Vector parameter(const Operand& operand, int step) const {
    Vector values{};
    const State* source = shifted(in<State>(operand), step * operand.step_stride);
    if (exists && operand.start) each<kWidth>([&](int c) { values.at[c] = __ldg(source + c); });
    return values;
  }

 private:
  // The array holds the row's steps `from` to `to`, and its own first step is the row's step `zero`.
  __device__ Track track(const Operand& operand, i64 zero, i64 from, i64 to, int lag, int lead) const {
    const i64 offset = start - lag;
    const auto clip = [&](i64 step) { return int(min(max(step - offset, i64(-lead)), i64(steps))); };
    Data* origin = shifted(in<Data>(operand), (offset - zero) * operand.step_stride);
    const int begin = clip(from), end = exists && operand.start ? clip(to) : begin;
    return {reinterpret_cast<Element::Bits*>(origin), operand.step_stride, begin, end};
  }
};
