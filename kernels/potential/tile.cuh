// Moves tiles of x and its like through shared memory. Global accesses then run along whichever axis
// is contiguous, while all lanes of a warp work on one mixture.
#pragma once

#include "potential/config.cuh"

constexpr int kTilePositions = kThreads * kItems / kAcross;

// Which mixtures a block takes, and which of their tiles.
struct Assignment {
  i64 first_mixture;
  unsigned split;
  unsigned splits;

  __device__ Assignment(const Call& call, i64 splits) : splits(splits) {
    const unsigned groups = (call.mixtures + kAcross - 1) / kAcross;
    first_mixture = i64(blockIdx.x % groups) * kAcross;
    split = blockIdx.x / groups;
  }
};

// One array's values in a tile. The padding keeps the mixtures in different banks.
using Stage = State[kAcross][kTilePositions + kWarpSize / kAcross];

class Tile {
  i64 offsets_[kItems];  // negative outside the array
  i64 positions_left_;

  __device__ static int moved_position(int item) { return (item * kThreads + threadIdx.x) / kAcross; }
  __device__ static State& moved(Stage& stage, int item) { return stage[threadIdx.x % kAcross][moved_position(item)]; }

 public:
  __device__ Tile(const Call& call, i64 first_mixture, i64 first_position) : positions_left_(call.positions - first_position) {
    const i64 mixture = first_mixture + threadIdx.x % kAcross, start = offset_along(call.mixture_axes, mixture);
    each<kItems>([&](int item) {
      const bool exists = mixture < call.mixtures && moved_position(item) < positions_left_;
      offsets_[item] = exists ? start + offset_along(call.position_axes, first_position + moved_position(item)) : -1;
    });
  }

  // An array that the call left out reads 0.
  __device__ void load(const Data* array, Stage& stage) const {
    State values[kItems];
    each<kItems>([&](int item) { values[item] = array && offsets_[item] >= 0 ? widen(array[offsets_[item]]) : 0; });
    each<kItems>([&](int item) { moved(stage, item) = values[item]; });
  }

  __device__ void store(Stage& stage, Data* array) const {
    each<kItems>([&](int item) {
      if (array && offsets_[item] >= 0) narrow(moved(stage, item), array[offsets_[item]]);
    });
  }

  // These are for the items that a thread works on, which are not those that it moves.
  __device__ static int own_position(int item) { return (item * kWarps + warp() - warp() % kAcross) / kAcross * kWarpSize + lane(); }
  __device__ bool has(int item) const { return own_position(item) < positions_left_; }
  __device__ static State& own(Stage& stage, int item) { return stage[warp() % kAcross][own_position(item)]; }
};

// Calls `body` with each of the block's tiles. A thread reloads only what it has stored, so `body`
// needs no barrier at its end.
template <class Body> __device__ void each_tile(const Call& call, const Assignment& assignment, Body body) {
  for (i64 first = i64(assignment.split) * kTilePositions; first < call.positions; first += i64(assignment.splits) * kTilePositions) {
    body(Tile(call, assignment.first_mixture, first));
  }
}
