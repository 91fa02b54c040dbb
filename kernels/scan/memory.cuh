// How a thread finds its part of an array.
#pragma once

#include "scan/board.cuh"

// Mirrors rust/cuda/src/scan/plan.rs. Every field is 8 bytes wide.
struct Extents {
  i64 steps;
  i64 columns;  // those of a stack count once
  i64 columns_per_row;
  i64 tiles;  // the blocks among which a column's steps are split
  i64 lead;   // how many steps ahead of its loads a thread warms the L2 cache
  BoardWord* board;
  i64 batch[kBatchAxes];
};

// `kWidth` neighbouring channels of one row: what a thread follows through time.
struct Column : Place {
  i64 index;
  int tile = 0;  // this block's part of the steps, if they are split
  i64 stack;     // the row, unless rows are stacked
  bool exists;   // spare threads shadow the last column or row, and write nothing

  __device__ explicit Column(const Extents& extents) {
    unsigned block = blockIdx.x;
    if (kEngine == Engine::Split) {
      const unsigned ticket = take_ticket(extents.board);
      const unsigned blocks_per_tile = (extents.columns + kColumns - 1) / kColumns;
      tile = ticket / blocks_per_tile;
      block = ticket % blocks_per_tile;
    }
    index = i64(block) * kColumns + place();
    exists = index < extents.columns;
    index = min(index, extents.columns - 1);
    stack = index / extents.columns_per_row;
    i64 row = stack;
    if (kStacksRows) {
      i64 rows = 1;
      each<kBatchAxes>([&](int axis) { rows *= extents.batch[axis]; });
      row = stack * warps() + warp();
      exists &= row < rows;
      row = min(row, rows - 1);
    }
    move_to(row, index - stack * extents.columns_per_row, extents.batch);
  }

  // Reads an operand that has one value for all steps. One that was left out is 0.
  __device__ Vector read(const Operand& operand) const {
    Vector values{};
    if (exists && operand.start) each<kWidth>([&](int c) { values.at[c] = __ldg(in<State>(operand) + c); });
    return values;
  }

  __device__ void write(const Operand& result, const Vector& values) const {
    if (exists && result.start) each<kWidth>([&](int c) { in<State>(result)[c] = values.at[c]; });
  }
};

// A column of an array that has a value at each step.
template <class T, int kPitch = 1> struct Stream {
  static_assert(kPitch <= 1 || kWidth == 1, "only neighbours move as one word");
  using Value = Pack<T, kPitch != 0 ? kWidth : 1>;

  char* start;
  i64 step_stride;

  __device__ static Stream of(const Operand& operand, const Column& column) {
    return {reinterpret_cast<char*>(column.in<T, kPitch>(operand)), operand.step_stride};
  }

  __device__ Stream from(i64 step) const {
    char* moved = start + step * step_stride;
    // Hides the sum from the compiler, which would otherwise redo the product at every step.
    asm("" : "+l"(moved));
    return {moved, step_stride};
  }

  // Both move on to the next step.
  __device__ Value load() { return {__ldg(advance())}; }
  template <class Real> __device__ void store(const Wide<Real>& values) { __stwb(advance(), Value::of(values.at).bits); }

  // Brings a whole slice into the L2 cache. The lanes that share a sector take different steps.
  __device__ void warm(i64 first) const {
    constexpr int kInSector = 32 / sizeof(Value), kSharing = kInSector < kSteps ? kInSector : kSteps;
    const char* own = from(first + lane() % kSharing).start;
    each<kSteps / kSharing>([&](int k) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(own + k * kSharing * step_stride));
    });
  }

 private:
  __device__ auto* advance() {
    auto* current = reinterpret_cast<typename Value::Bits*>(start);
    start += step_stride;
    return current;
  }
};
