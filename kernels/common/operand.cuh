// How a thread finds its channels in an array of sequences. rust/cuda/src/layout.rs is the host's side.
#pragma once

#include "common/functions.cuh"
#include "common/numeric.cuh"

using State = STATE;  // arithmetic and parameters

#include "generated/arguments.cuh"

constexpr int kBatchAxes = sizeof(Operand::batch_stride) / sizeof(i64);
constexpr int kWidth = WIDTH;  // the neighbouring channels that a thread takes: a column

// One value for each of a thread's channels.
template <class T> struct Wide {
  T at[kWidth];
};
using Vector = Wide<State>;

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
  return (T*)((char*)pointer + bytes);
}
