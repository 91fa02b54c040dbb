// Finds the state at which a tile starts, when each tile has a block of its own.
//
// Tiles form groups of a fixed size. Each posts its map at once, and its last state when it has
// one. A tile starts from the last state of the group before its own, and applies the maps of the
// earlier tiles in its group. So the serial chain has one link a group, and what is combined with
// what never depends on timing: every run gives the same bits.
#pragma once

#include "scan/column.cuh"
#include "scan/shared_maps.cuh"

__device__ inline bool is_last_warp() { return warp() == kMaxWarps - 1; }

template <class Map, class Carries> class LookBack {
  static_assert(sizeof(Map) <= MAP_SIZE * sizeof(State), "the host sizes the board for other maps");
  static constexpr int kLookBack = 2;  // the maps that each warp but the last fetches
  static constexpr int kGroup = (kMaxWarps - 1) * kLookBack + 1;

  Mailboxes<Maps<Map>> maps_;
  Mailboxes<Carries> last_states_;
  int tile_;
  bool posts_, listens_;

 public:
  __device__ LookBack(const Extents& extents, const Column& column)
      : tile_(column.tile), posts_(column.exists && tile_ + 1 < extents.tiles), listens_(column.exists) {
    BoardWord* own = board_of(extents) + kBoardHeader + column.index;
    maps_ = {own, extents.columns};
    last_states_ = {own + (extents.tiles - 1) * maps_.kWords * extents.columns, extents.columns};
  }

  // Given the maps of the tile's slices, takes the last warp's `state` from the row's start to the
  // tile's. All threads must call it.
  __device__ void find_start(const SharedMaps<Map>& slices, Carries& state) {
    __shared__ SharedMaps<Map> earlier;
    const int before = tile_ % kGroup, group_start = tile_ - before;
    auto whole = Maps<Map>::identity();
    if (is_last_warp()) {
      slices.each_slot(kMaxWarps, [&](int, const Maps<Map>& maps) { whole.then(maps); });
      if (posts_) maps_.post(tile_, whole);
      if (group_start > 0) wait_for_last_state(group_start - 1, state);
    } else {
      earlier.put(warp(), fetch_maps(group_start + warp() * kLookBack));
    }
    __syncthreads();

    if (!is_last_warp()) return;
    bool trusted = true;
    const int slots = (before + kLookBack - 1) / kLookBack;
    earlier.each_slot(slots, [&](int, const Maps<Map>& maps) { maps.apply(state, trusted); });
    if (!trusted) wait_for_last_state(tile_ - 1, state);

    // The next group need not wait for this tile's walk, if its map can be trusted.
    Carries last_state = state;
    trusted = true;
    whole.apply(last_state, trusted);
    if (trusted) post_last_state(last_state);
  }

  // Only the first call counts.
  __device__ void post_last_state(const Carries& state) {
    if (posts_) last_states_.post(tile_, state);
    posts_ = false;
  }

 private:
  __device__ void wait_for_last_state(int tile, Carries& state) const {
    if (listens_) wait_until([&] { return last_states_.poll(tile, state); });
  }

  // Composes the maps of `kLookBack` tiles from `first`, as far as they come before this one.
  __device__ Maps<Map> fetch_maps(int first) const {
    const int count = listens_ ? tile_ - first : 0;
    Maps<Map> fetched[kLookBack];
    wait_until([&] {
      bool arrived = true;
      each<kLookBack>([&](int k) {
        if (k < count) arrived &= maps_.poll(first + k, fetched[k]);
      });
      return arrived;
    });
    auto composed = Maps<Map>::identity();
    each<kLookBack>([&](int k) {
      if (k < count) composed.then(fetched[k]);
    });
    return composed;
  }
};
