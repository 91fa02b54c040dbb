// Takes a block through its chunk. A pass is a `Sweep` that supplies:
//
//   prepare(Inputs)               fills the sheets for this warp's run of steps
//   walk(slice, round, Flags)     takes one band through the slice
//   finish(slice, Flags)          gives the results for this warp's run, from the sums over states
#pragma once

#include "selective/chunks.cuh"
#include "selective/couplings.cuh"
#include "selective/decays.cuh"
#include "selective/sheets.cuh"

// Where this warp's run starts.
__device__ inline int own_step() { return warp() * kRunSteps; }

// A run of one channel. What a pass does not read is not loaded.
struct Inputs {
  Loaded<Data, kRunSteps> x, delta, z, d_output;
};

struct Sweep {
  const Arguments& arguments;
  const Tile tile;
  const State skip, bias;
  Band rates[kRounds];  // `a`, as powers of two

  __device__ explicit Sweep(const Tile& tile)
      : arguments(tile.arguments),
        tile(tile),
        skip(tile.load<State, 1>(arguments.d, 0, 1)[0]),
        bias(tile.load<State, 1>(arguments.delta_bias, 0, 1)[0]) {
    each_round([&](int round) {
      rates[round] = tile.load_band(arguments.a, round);
      each<kBandStates>([&](int j) { rates[round][j] *= kLog2E; });
    });
  }

  __device__ State delta_of(State given) const { return SOFTPLUS ? softplus(given + bias) : given + bias; }
  __device__ static State gated(State value, State z) { return GATED ? value * (z * sigmoid(z)) : value; }

  // Writes this warp's run. Padding gets 0.
  __device__ void write(const Operand& result, i64 slice, const Flags& flags, Run values) const {
    const i64 first = slice * kSteps + own_step();
    each<kRunSteps>([&](int k) { values[k] = flags.is_valid(own_step() + k) ? values[k] : 0; });
    tile.store<Data>(result, first, tile.steps_from<kRunSteps>(first), values);
  }
};

// What a thread loads for a slice, a whole slice ahead.
template <class Shared> struct Fetched {
  Inputs inputs;
  Flag flag;
  typename Shared::Part couplings;

  __device__ Fetched(const Tile& tile, i64 slice) : flag(tile, slice), couplings(Shared::load(tile, slice, 0)) {
    const i64 first = slice * kSteps + own_step();
    const auto load = [&](const Operand& operand) {
      return tile.load<Data, kRunSteps>(operand, first, tile.steps_from<kRunSteps>(first));
    };
    inputs = {load(tile.arguments.x), load(tile.arguments.delta), load(tile.arguments.z)};
#if BACKWARD
    inputs.d_output = load(tile.arguments.d_output);
#endif
  }
};

template <class Pass> __device__ __forceinline__ void sweep(Pass& pass) {
  using Shared = typename Pass::Shared;
  constexpr int kOnward = BACKWARD ? -1 : 1;
  const Tile& tile = pass.tile;
  i64 slice = BACKWARD ? tile.end_slice() - 1 : tile.first_slice();
  Fetched<Shared> next(tile, slice);
#pragma unroll 1
  for (i64 left = tile.end_slice() - tile.first_slice(); left > 0; --left, slice += kOnward) {
    const Flags flags(tile, next.flag);
    auto couplings = next.couplings;
    pass.prepare(next.inputs);
    __syncthreads();
    next = Fetched<Shared>(tile, slice + kOnward);
    each_round([&](int round) {
      Shared::share(couplings);
      if (round + 1 < kRounds) couplings = Shared::load(tile, slice, round + 1);
      flags.on_path([&](const Flags& known) { pass.walk(slice, round, known); });
    });
    __syncthreads();
    pass.finish(slice, flags);
  }
}
