// The part of a selective scan that a block takes. rust/cuda/src/selective/ defines the macros.
//
// A block has 32 channels of one row, one for each lane, and a chunk of their steps. It takes those a
// slice at a time. Each warp walks the whole slice for a band of four states. What does not depend on
// a state is done once: each warp does it for a run of the slice's steps.
#pragma once

#include "common/operand.cuh"

using Data = DATA;

constexpr int kStates = STATES;
constexpr int kSteps = INTERVAL;  // in a slice
constexpr int kWarps = WARPS;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunSteps = kSteps / kWarps;
constexpr int kBandStates = 4;
constexpr int kBands = (kStates + kBandStates - 1) / kBandStates;
// With more bands than warps, a slice takes several rounds. Arrays by round then live in local memory.
constexpr int kRounds = (kBands + kWarps - 1) / kWarps;
constexpr int kWalkers = kBands < kWarps ? kBands : kWarps;

// Aligned, so that they move to and from shared memory as one word.
template <int kCount> struct alignas(16) Values {
  State at[kCount];

  __device__ State& operator[](int index) { return at[index]; }
  __device__ State operator[](int index) const { return at[index]; }
};
using Band = Values<kBandStates>;
using Run = Values<kRunSteps>;

// They stay as they are stored until they are used, so that nothing waits for their loads.
template <class T, int kCount> struct Loaded {
  Pack<T, 1> at[kCount];

  __device__ State operator[](int index) const { return at[index][0]; }
};

__device__ inline int warp() { return threadIdx.y; }
__device__ inline int first_state(int round) { return (round * kWarps + warp()) * kBandStates; }

// How many of the band's slots hold a state. It may be negative, or more than there are.
__device__ inline int states_in(int round) {
  return kStates % (kWarps * kBandStates) == 0 ? kBandStates : kStates - first_state(round);
}

// In a twisted band, slot `j` holds state `j ^ lane_twist()`: see lane_sums.cuh. Neighbouring lanes have
// the same twist, since shared memory serves a wide load in half the time if they read the same word.
__device__ inline int lane_twist() { return lane() / (kWarpSize / kBandStates); }

// Runs `body(round)` for each of this warp's bands.
template <class Body> __device__ __forceinline__ void each_round(Body body) {
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    if (kBands % kWarps == 0 || states_in(round) > 0) body(round);
  }
}

struct Tile : Place {
  const Arguments& arguments;
  i64 row, steps;
  int block, chunk;  // its place across the channels, and along time
  bool exists;       // spare lanes compute on zeros, and write nothing

  // The launch leaves out some of each row's chunks: this many in all, of which `skipped` come first.
  __device__ Tile(const Arguments& arguments, int left_out, int skipped) : arguments(arguments), steps(arguments.steps) {
    const unsigned blocks = arguments.channel_blocks, chunks = arguments.chunks - left_out;
    block = blockIdx.x % blocks;
    chunk = blockIdx.x / blocks % chunks + skipped;
    row = blockIdx.x / blocks / chunks;
    move_to(row, i64(block) * kWarpSize + lane(), arguments.batch);
    exists = channel < arguments.channels;
  }

  __device__ i64 first_slice() const { return chunk * arguments.chunk_slices; }
  __device__ i64 end_slice() const { return min(first_slice() + arguments.chunk_slices, (steps + kSteps - 1) / kSteps); }
  __device__ bool has(i64 step) const { return u64(step) < u64(steps); }

  // How many of the `kCount` steps from `first` exist. `first` is a multiple of that.
  template <int kCount> __device__ int steps_from(i64 first) const { return has(first) ? min(steps - first, i64(kCount)) : 0; }

  // This channel's element, at a step or another slot along time. With a `kPitch` of 0, the row's first.
  template <class T, int kPitch = 1> __device__ T* at(const Operand& operand, i64 slot) const {
    return shifted(in<T, kPitch>(operand), slot * operand.step_stride);
  }

  // `count` slots from `first`. The others are 0, as is an operand that was left out.
  template <class T, int kCount> __device__ Loaded<T, kCount> load(const Operand& operand, i64 first, int count) const {
    Loaded<T, kCount> loaded{};
    each_slot<typename Pack<T, 1>::Bits, kCount>(operand, first, count, [&](int k, auto* own) { loaded.at[k].bits = __ldg(own); });
    return loaded;
  }

  template <class T, int kCount>
  __device__ void store(const Operand& operand, i64 first, int count, const Values<kCount>& values) const {
    each_slot<typename Pack<T, 1>::Bits, kCount>(operand, first, count, [&](int k, auto* own) {
      __stwb(own, Pack<T, 1>::of({values[k]}).bits);
    });
  }

  // For an array that has sets of states along time.
  __device__ Band load_band(const Operand& operand, int round, i64 set = 0) const {
    const auto loaded = load<State, kBandStates>(operand, set * kStates + first_state(round), states_in(round));
    Band band;
    each<kBandStates>([&](int j) { band[j] = loaded[j]; });
    return band;
  }

  __device__ void store_band(const Operand& operand, int round, const Band& band, i64 set = 0) const {
    store<State>(operand, set * kStates + first_state(round), states_in(round), band);
  }

 private:
  template <class T, int kCount, class Body>
  __device__ __forceinline__ void each_slot(const Operand& operand, i64 first, int count, Body body) const {
    if (!exists || !operand.start) count = 0;
    T* own = at<T>(operand, first);
    each<kCount>([&](int k) {
      // Hides the sum from the compiler, which would otherwise redo the product for every slot.
      asm("" : "+l"(own));
      if (k < count) body(k, own);
      own = shifted(own, operand.step_stride);
    });
  }
};
