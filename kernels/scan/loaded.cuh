// A slice of one stream, in registers.
#pragma once

#include "common/marks.cuh"
#include "scan/streams.cuh"

template <class Stream, bool = kSpreadsBytes> struct Loaded {
  typename Stream::Value at[kSteps];

  // Starts the load of one step, and moves `next` on.
  __device__ void load_step(int step, Stream& next) { at[step] = next.load(); }
  __device__ void load_whole(Stream, int) {}
  __device__ void spread() {}

  __device__ auto operator[](int step) const { return at[step]; }

  __device__ bool has_low_bits() const { return any_of(3); }
  __device__ bool has_marks() const { return any_of(kMarks); }

 private:
  // Steps that were not loaded have no bits.
  __device__ bool any_of(unsigned mask) const {
    unsigned bits = 0;
    each<kSteps>([&](int step) { bits |= at[step].bits; });
    return bits & mask;
  }
};

// Bools or flags that all lanes of a fold share. Each lane loads one step's, and votes spread their two
// low bits. That saves a load and a register for each step. A step with any marks seems to have them all.
template <> struct Loaded<Stream<u8, 0>, true> {
  static constexpr int kLanes = kWarpSize / kFolds;
  static constexpr unsigned kAllSteps = kAllLanes >> (kWarpSize - kSteps);

  unsigned own, low, high, marked;

  __device__ void load_step(int, Stream<u8, 0>&) {}

  // Starts this lane's load, from the slice's first step.
  __device__ void load_whole(Stream<u8, 0> first, int count) {
    if (lane() % kLanes < count) own = first.from(lane() % kLanes).load().bits;
  }

  // The whole warp must call it.
  __device__ void spread() {
    low = __ballot_sync(kAllLanes, own & 1) >> fold() * kLanes;
    high = __ballot_sync(kAllLanes, own & 2) >> fold() * kLanes;
    if (HAS_TABLES) marked = __ballot_sync(kAllLanes, own & kMarks) >> fold() * kLanes;
  }

  __device__ Pack<u8, 1> operator[](int step) const {
    return {u8((low >> step & 1) | (high >> step & 1) << 1 | (marked >> step & 1) * kMarks)};
  }

  __device__ bool has_low_bits() const { return (low | high) & kAllSteps; }
  __device__ bool has_marks() const { return marked & kAllSteps; }
  __device__ bool are_all_odd() const { return (low & kAllSteps) == kAllSteps; }
};

template <class Stream> using LoadedOf = Loaded<Stream>;
