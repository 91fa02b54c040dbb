// The engine that gives every tile a block of its own. Each warp composes its slice into a map. The
// last warp looks back for the state at which the tile starts, and chains the maps to find that of
// each slice. Then all warps walk their slices at once. Memory is read and written once.
#pragma once

#include "scan/baton.cuh"
#include "scan/look_back.cuh"

// Returns whether this thread ends up with its column's final `state`, as `run_relay` does. If the
// last tile is all padding, that state comes from maps, and may round unlike the last valid step's.
template <class Pass, class Carries>
__device__ bool run_split(Pass& pass, const Extents& extents, Carries& state) {
  using Map = typename Pass::Map;
  __shared__ SharedMaps<Map> maps;
  __shared__ Carries starts[kMaxWarps][kWarpSize];

  typename Pass::Slice slice{};
  pass.load(slice, (i64(pass.column.tile) * kMaxWarps + warp()) * kWarpSteps);
  pass.prepare(slice);
  maps.put(warp(), pass.summarise(slice));
  __syncthreads();

  LookBack<Map, Carries> look_back(extents, pass.column);
  look_back.find_start(maps, state);
  bool trusted = true;
  if (is_last_warp()) {
    starts[0][lane()] = state;
    maps.each_slot(kMaxWarps - 1, [&](int slot, const Maps<Map>& map) {
      map.apply(state, trusted);
      starts[slot + 1][lane()] = state;
    });
  }
  // If a start cannot be trusted, the warps relay the state.
  const bool relays = !__syncthreads_and(trusted);
  Baton<Carries> baton;
  if (relays) baton.set_up();

  state = relays && warp() != 0 ? baton.take() : starts[warp()][lane()];
  pass.run(slice, state);
  if (is_last_warp()) {
    look_back.post_last_state(state);
  } else if (relays) {
    baton.give(state);
  }
  if (pass.column.tile + 1 < extents.tiles) return false;
  return ranks_highest(slice.has_valid_step() ? warp() + 2 : warp() == 0);
}
