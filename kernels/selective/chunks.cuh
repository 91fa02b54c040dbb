// Lets blocks take a row's chunks of steps at once.
//
// Over a chunk, a state decays by exp(a · ΣΔ) and gains what it would from 0. So does an adjoint, in the
// other direction. summarise.cu writes those maps, and each block applies the ones before its own.
#pragma once

#include "selective/tile.cuh"

struct ChunkMap {
  // A segment starts in the chunk, and nothing from before gets through.
  static constexpr State kCut = -1;

  State root;  // of the decay, which could overflow where the state does not
  State offset;

  __device__ static ChunkMap* of(const Tile& tile, int chunk, int state) {
    const Arguments& arguments = tile.arguments;
    const i64 index = ((tile.row * arguments.chunks + chunk) * kStates + state) * arguments.channels + tile.channel;
    return static_cast<ChunkMap*>(arguments.maps) + index;
  }

  __device__ State apply(State value) const {
    return root == kCut || value == 0 ? offset : fma(value * root, root, offset);
  }
};

// What the pass carries into this block's chunk, from the row's `start`.
__device__ inline Band chunk_start(const Tile& tile, const Operand& start, int round) {
  Band band = tile.load_band(start, round);
  const int last = tile.arguments.chunks - 1, before = BACKWARD ? last - tile.chunk : tile.chunk;
#pragma unroll 4
  for (int turn = 0; turn < before && tile.exists; ++turn) {
    each_below<kBandStates>(states_in(round), [&](int j) {
      band[j] = ChunkMap::of(tile, BACKWARD ? last - turn : turn, first_state(round) + j)->apply(band[j]);
    });
  }
  return band;
}
