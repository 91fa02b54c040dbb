// The selective scan's forward pass.

#include "selective/sweep.cuh"

__shared__ Sheet deltas, drives;  // Δ, and Δ·x
__shared__ StateSums readings;    // of c·h

struct Forward : Sweep {
  using Shared = Couplings<1>;

  Band states[kRounds];
  Run skipped, gates;

  __device__ explicit Forward(const Tile& tile) : Sweep(tile) {
    each_round([&](int round) { states[round] = chunk_start(tile, arguments.initial_carry, round); });
  }

  __device__ void prepare(const Inputs& inputs) {
    Run delta, drive;
    each<kRunSteps>([&](int k) {
      delta[k] = delta_of(inputs.delta[k]);
      drive[k] = delta[k] * inputs.x[k];
      skipped[k] = skip * inputs.x[k];
      gates[k] = gated(1, inputs.z[k]);
    });
    deltas.own() = delta;
    drives.own() = drive;
  }

  __device__ void walk(i64 slice, int round, const Flags& flags) {
    Decays decays(rates[round]);
    Band state = states[round];
    if (slice > 0) tile.store_band(arguments.saved, round, state, slice - 1);
    each<kWarps>([&](int run) {
      const Run delta = deltas[run], drive = drives[run];
      Run reading{};
      each<kRunSteps>([&](int k) {
        const int step = run * kRunSteps + k;
        if (!flags.is_valid(step)) return;
        if (flags.restarts(step)) state = flags.start(tile, step, round);
        decays.advance(state, delta[k], drive[k], Shared::b(step));
        reading[k] = dot(Shared::c(step), state);
        flags.leave(tile, step, round, state);
      });
      readings.add(round, run, reading);
    });
    decays.mend(state, flags);
    states[round] = state;
  }

  __device__ void finish(i64 slice, const Flags& flags) const {
    Run output = readings.own();
    each<kRunSteps>([&](int k) { output[k] = (output[k] + skipped[k]) * gates[k]; });
    write(arguments.output, slice, flags, output);
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, MIN_BLOCKS)
    selective_forward(const __grid_constant__ Arguments arguments) {
  Forward pass(Tile(arguments, 0, 0));
  sweep(pass);
  if (pass.tile.chunk + 1 < arguments.chunks) return;
  each_round([&](int round) { pass.tile.store_band(arguments.final_carry, round, pass.states[round]); });
}
