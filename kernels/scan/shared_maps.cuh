// One map for each warp, lane and channel of a block, in shared memory.
#pragma once

#include "scan/maps.cuh"

template <class Map> class SharedMaps {
  // Lanes are innermost, which avoids bank conflicts.
  Map slots_[kMaxWarps][kWidth][kWarpSize];

 public:
  __device__ void put(int slot, const Maps<Map>& maps) {
    each<kWidth>([&](int c) { slots_[slot][c][lane()] = maps.at[c]; });
  }

  // Runs `body(slot, maps)` on this lane's first `count` slots, in order.
  template <class Body> __device__ __forceinline__ void each_slot(int count, Body body) const {
    // Several are fetched at a time, which keeps shared memory's latency off the chain. Those past
    // `count` may be unwritten, and are dropped.
    constexpr int kBatch = kWidth < 4 && kMaxWarps % 4 == 0 ? 4 / kWidth : 1;
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      Maps<Map> batch[kBatch];
      each<kBatch>([&](int b) { each<kWidth>([&](int c) { batch[b].at[c] = slots_[first + b][c][lane()]; }); });
      each<kBatch>([&](int b) {
        if (first + b < count) body(first + b, batch[b]);
      });
    }
  }
};
