// `b` and `c`, which all channels share. A warp puts those of its band in shared memory.
#pragma once

#include "selective/tile.cuh"

// There is a copy for each twist that lanes can have.
template <int kTwists> class Couplings {
  // Neighbouring lanes load neighbouring states, so that a load touches few cache lines.
  static constexpr int kStepsAtOnce = kWarpSize / kBandStates, kTurns = kSteps / kStepsAtOnce;
  // `b`, then `c`. The spare band puts each copy in banks of its own.
  using Copy = Band[2 * kSteps + 1];

  __device__ static Copy& copy(int twist) {
    __shared__ Copy copies[kWarps][kTwists];
    return copies[warp()][twist];
  }

  __device__ static int own_slot() { return lane() % kBandStates; }

 public:
  // A lane's part.
  struct Part {
    State b[kTurns], c[kTurns];
  };

  __device__ static Part load(const Tile& tile, i64 slice, int round) {
    const i64 first = slice * kSteps + lane() / kBandStates;
    Part part{};
    const auto fill = [&](const Operand& operand, State* values) {
      const State* own = tile.at<State, 0>(operand, first) + first_state(round) + own_slot();
      each<kTurns>([&](int turn) {
        const int later = turn * kStepsAtOnce;
        if (tile.has(first + later) && own_slot() < states_in(round)) values[turn] = __ldg(shifted(own, later * operand.step_stride));
      });
    };
    fill(tile.arguments.b, part.b);
    fill(tile.arguments.c, part.c);
    return part;
  }

  // The whole warp must call it.
  __device__ static void share(const Part& part) {
    __syncwarp();
    each<kTwists>([&](int twist) {
      each<kTurns>([&](int turn) {
        const int step = turn * kStepsAtOnce + lane() / kBandStates;
        copy(twist)[step][own_slot() ^ twist] = part.b[turn];
        copy(twist)[kSteps + step][own_slot() ^ twist] = part.c[turn];
      });
    });
    __syncwarp();
  }

  __device__ static Band b(int step) { return copy(lane_twist() % kTwists)[step]; }
  __device__ static Band c(int step) { return copy(lane_twist() % kTwists)[kSteps + step]; }
};
