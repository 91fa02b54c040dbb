// The arrays that hold a tuple of a program's values. rust/cuda/src/scan/streams.rs names their types.
#pragma once

#include "common/tuple.cuh"
#include "scan/column.cuh"

// Two of a program's values, as they are stored.
template <class Real> struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};

template <class T> constexpr int kParts = 1;
template <class Real> constexpr int kParts<Complex<Real>> = 2;

// A column of an array. Neighbouring channels are `kPitch` elements apart. At 0 they share one.
template <class T, int kPitch> struct Stream {
  static_assert(kPitch <= 1 || kWidth == 1, "only neighbours move as one word");
  static constexpr int kValues = kParts<T>;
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

  // Moves on to the next step.
  __device__ Value load() {
    const Value value{__ldg(reinterpret_cast<typename Value::Bits*>(start))};
    start += step_stride;
    return value;
  }

  // Puts channel `c` of what was loaded in the fields from `first` on.
  template <class Values, int kFirst> __device__ static void unpack(Value value, int c, Values& values, Index<kFirst> first) {
    if constexpr (kValues == 2) {
      values[first] = value[c].re;
      field<kFirst + 1>(values) = value[c].im;
    } else {
      values[first] = value[c];
    }
  }

  // Writes each channel's fields from `first` on.
  template <class Values, int kFirst> __device__ void store(const Wide<Values>& values, Index<kFirst> first) const {
    const auto element = [&](int c) {
      if constexpr (kValues == 2) return T{values.at[c][first], field<kFirst + 1>(values.at[c])};
      else return +values.at[c][first];
    };
    Wide<decltype(element(0))> elements;
    each<kWidth>([&](int c) { elements.at[c] = element(c); });
    __stwb(reinterpret_cast<typename Value::Bits*>(start), Value::of(elements.at).bits);
  }

  // Brings a whole slice into the L2 cache. The lanes that share a sector take different steps.
  __device__ void warm(i64 first) const {
    constexpr int kInSector = 32 / sizeof(Value), kSharing = kInSector < kSteps ? kInSector : kSteps;
    const char* own = from(first + lane() % kSharing).start;
    each<kSteps / kSharing>([&](int k) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(own + k * kSharing * step_stride));
    });
  }
};

// Those of the operands from `kFirstOperand` on.
template <int kFirstOperand, class... Each> struct Streams : Tuple<Each...> {
  __device__ Streams(const Arguments& arguments, const Column& column) {
    each_stream([&](auto s, auto) { (*this)[s] = (*this)[s].of(operand(arguments, s), column); });
  }

  // Runs `body(stream, value)` with the index of each stream, and of the first value that it holds.
  template <int kStream = 0, int kValue = 0, class Body> __device__ __forceinline__ static void each_stream(Body body) {
    if constexpr (kStream < sizeof...(Each)) {
      constexpr int kValues[] = {Each::kValues...};
      body(Index<kStream>(), Index<kValue>());
      each_stream<kStream + 1, kValue + kValues[kStream]>(body);
    }
  }

  template <int kStream> __device__ static const Operand& operand(const Arguments& arguments, Index<kStream>) {
    return arguments.operands[kFirstOperand + kStream];
  }
};
