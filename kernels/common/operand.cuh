// How a thread finds its channels in an array of sequences. rust/cuda/src/layout.rs is the host's side.
#pragma once

#include "common/complex.cuh"
#include "common/functions.cuh"

using Data = DATA;    // inputs, outputs and their gradients
using State = STATE;  // arithmetic and parameters

constexpr int kBatchAxes = BATCH_AXES;
constexpr int kWidth = WIDTH;  // the neighbouring channels that a thread takes: a column

// One value for each of a thread's channels.
template <class T> struct Wide {
  T at[kWidth];
};
using Vector = Wide<State>;

// Strides are in bytes, and 0 broadcasts. Steps count in the order that the kernel takes them.
struct Operand {
  char* start;  // null if the call left the array out
  i64 step_stride;
  i64 batch_stride[kBatchAxes];
};

// A column of one row.
struct Place {
  i64 channel;
  i64 batch_index[kBatchAxes];

  __device__ void move_to(i64 row, i64 column, const i64 (&batch)[kBatchAxes]) {
    channel = column * kWidth;
#pragma unroll
    for (int axis = kBatchAxes - 1; axis > 0; --axis) {
      batch_index[axis] = row % batch[axis];
      row /= batch[axis];
    }
    batch_index[0] = row;
  }

  // Neighbouring channels are `kPitch` elements apart. At 0 they share one.
  template <class T, int kPitch = 1> __device__ T* in(const Operand& operand) const {
    i64 offset = channel * i64(kPitch * sizeof(T));
    each<kBatchAxes>([&](int axis) { offset += batch_index[axis] * operand.batch_stride[axis]; });
    return reinterpret_cast<T*>(operand.start + offset);
  }
};

template <class T> __device__ T* shifted(T* pointer, i64 bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(pointer) + bytes);
}

// Where a step's previous state comes from. Mirrors `StepFlag` in rust/core/src/frame.rs.
enum StepFlag { kPadding, kContinue, kFromNothing, kFromCarry };

__device__ inline StepFlag as_flag(u8 byte) { return StepFlag(byte & 3); }
