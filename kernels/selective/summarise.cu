// Writes the map of each chunk that another follows, for either pass. See chunks.cuh.

#include "selective/sweep.cuh"

__shared__ Sheet deltas, drives;  // Δ, and either Δ·x or the cotangent of c·h

struct Summary : Sweep {
  using Shared = Couplings<1>;
  using Sweep::Sweep;

  Band offsets[kRounds] = {};
  State span = 0;  // ΣΔ
  bool is_cut = false;

  __device__ void prepare(const Inputs& inputs) const {
    Run delta, drive;
    each<kRunSteps>([&](int k) {
      delta[k] = delta_of(inputs.delta[k]);
      drive[k] = BACKWARD ? gated(inputs.d_output[k], inputs.z[k]) : delta[k] * inputs.x[k];
    });
    deltas.own() = delta;
    drives.own() = drive;
  }

  __device__ void walk(i64, int round, const Flags& flags) {
    Decays decays(rates[round]);
    Band offset = offsets[round];
    each<kWarps>([&](int turn) {
      const int run = BACKWARD ? kWarps - 1 - turn : turn;
      const Run delta = deltas[run], drive = drives[run];
      each<kRunSteps>([&](int in_turn) {
        const int k = BACKWARD ? kRunSteps - 1 - in_turn : in_turn, step = run * kRunSteps + k;
        if (!flags.is_valid(step)) return;
        if (BACKWARD) {
          if (flags.ends_in_entry(step)) offset = flags.d_end(tile, step, round);
          const Band c = Shared::c(step), decay = decays.next(delta[k]);
          each<kBandStates>([&](int j) { offset[j] = fma(drive[k], c[j], offset[j]) * decay[j]; });
        }
        if (flags.restarts(step)) offset = BACKWARD ? Band{} : flags.start(tile, step, round);
        if (!BACKWARD) decays.advance(offset, delta[k], drive[k], Shared::b(step));
      });
    });
    decays.mend(offset, flags);
    offsets[round] = offset;
    if (round == 0) span += decays.span();
  }

  __device__ void finish(i64, const Flags& flags) { is_cut |= flags.any_restarts(); }
};

extern "C" __global__ void __launch_bounds__(kThreads, MIN_BLOCKS)
    selective_summarise(const __grid_constant__ Arguments arguments) {
  Summary pass(Tile(arguments, 1, BACKWARD));
  sweep(pass);
  const Tile& tile = pass.tile;
  each_round([&](int round) {
    each_below<kBandStates>(states_in(round), [&](int j) {
      const State exponent = pass.span == 0 ? 0 : pass.span / 2 * pass.rates[round][j];  // even if `a` is infinite
      const State root = pass.is_cut ? ChunkMap::kCut : power_of_two(exponent);
      if (tile.exists) *ChunkMap::of(tile, tile.chunk, first_state(round) + j) = {root, pass.offsets[round][j]};
    });
  });
}
