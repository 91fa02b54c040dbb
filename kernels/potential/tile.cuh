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

struct Source {
  const Data* array;  // reads 0 if the call left it out
  Stage& stage;
};

class Tile {
  int positions_;
  int moved_positions_;  // 0 for a spare mixture
  i64 offsets_[kItems];

  __device__ static int moved_position(int item) { return (item * kThreads + threadIdx.x) / kAcross; }
  __device__ static State& moved(Stage& stage, int item) { return stage[threadIdx.x % kAcross][moved_position(item)]; }
  __device__ bool moves(int item) const { return moved_position(item) < moved_positions_; }

 public:
  __device__ Tile(const Call& call, i64 first_mixture, i64 first_position)
      : positions_(min(call.positions - first_position, i64(kTilePositions))) {
    const i64 mixture = first_mixture + threadIdx.x % kAcross, start = offset_along(call.mixture_axes, mixture);
    const auto offset_of = [&](int position) { return start + offset_along(call.position_axes, first_position + position); };
    moved_positions_ = mixture < call.mixtures ? positions_ : 0;
    // Most tiles lie along the innermost axis, and need only one division.
    const Axis& row = call.position_axes[sizeof call.position_axes / sizeof(Axis) - 1];
    const i64 first = offset_of(0) + moved_position(0) * row.stride;
    if (first_position % row.size + positions_ <= row.size) {
      each<kItems>([&](int item) { offsets_[item] = first + item * (kThreads / kAcross) * row.stride; });
    } else {
      each<kItems>([&](int item) { offsets_[item] = offset_of(moved_position(item)); });
    }
  }

  // Comes between moving items and working on them. With one mixture in a block, a thread does both to the same ones.
  __device__ static void exchange() {
    if (kAcross > 1) __syncthreads();
  }

  // All loads are in flight before the first is waited for.
  template <int kCount> __device__ void load(const Source (&sources)[kCount]) const {
    Data values[kCount][kItems];
    each<kCount>([&](int s) {
      each<kItems>([&](int item) { values[s][item] = sources[s].array && moves(item) ? sources[s].array[offsets_[item]] : Data{}; });
    });
    each<kCount>([&](int s) { each<kItems>([&](int item) { moved(sources[s].stage, item) = widen(values[s][item]); }); });
    exchange();
  }

  __device__ void store(Stage& stage, Data* array) const {
    each<kItems>([&](int item) {
      if (array && moves(item)) narrow(moved(stage, item), array[offsets_[item]]);
    });
  }

  // These are for the items that a thread works on.
  __device__ static int own_position(int item) { return (item * kWarps + warp() - warp() % kAcross) / kAcross * kWarpSize + lane(); }
  __device__ bool has(int item) const { return own_position(item) < positions_; }
  __device__ static State& own(Stage& stage, int item) { return stage[warp() % kAcross][own_position(item)]; }
};

// Calls `body` with each of the block's tiles. A thread reloads only what it has stored, so `body`
// needs no barrier at its end.
template <class Body> __device__ void each_tile(const Call& call, const Assignment& assignment, Body body) {
  for (i64 first = i64(assignment.split) * kTilePositions; first < call.positions; first += i64(assignment.splits) * kTilePositions) {
    body(Tile(call, assignment.first_mixture, first));
  }
}
