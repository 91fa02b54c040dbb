// `b` and `c`, which all channels share. A warp puts those of its band in shared memory.
#pragma once

#include "selective/tile.cuh"

// There is a copy for each twist that lanes can have.
template <int kTwists> class Couplings {
  // By step, then `b` before `c`. The spare band puts each copy in banks of its own.
  using Copy = Band[2 * kSteps + 1];

  __device__ static Copy& copy(int twist) {
    __shared__ Copy copies[kWarps][kTwists];
    return copies[warp()][twist];
  }

 public:
  // This lane's part.
  __device__ static Band load(const Tile& tile, i64 slice, int round) {
    const i64 step = slice * kSteps + lane() / 2;
    const State* own = lane() % 2 ? tile.at<State, 0>(tile.arguments.c, step) : tile.at<State, 0>(tile.arguments.b, step);
    Band band{};
    each<kBandStates>([&](int j) {
      if (lane() < 2 * kSteps && tile.has(step) && j < states_in(round)) band[j] = __ldg(own + first_state(round) + j);
    });
    return band;
  }

  // The whole warp must call it.
  __device__ static void share(const Band& loaded) {
    __syncwarp();
    each<kTwists>([&](int twist) {
      Band twisted;
      each<kBandStates>([&](int j) { twisted[j] = loaded[j ^ twist]; });
      if (lane() < 2 * kSteps) copy(twist)[lane()] = twisted;
    });
    __syncwarp();
  }

  __device__ static Band b(int step) { return copy(lane() % kTwists)[2 * step]; }
  __device__ static Band c(int step) { return copy(lane() % kTwists)[2 * step + 1]; }
};
