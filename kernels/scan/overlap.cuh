// The engine that cuts time into chunks, though steps do not compose. It takes two launches.
//
// Most cells forget. So in the first, each chunk's block guesses its first state, by walking a
// *lead-in* from the row's initial state, and then walks its chunk. In the second, one block checks
// each guess against the true state, and walks those chunks again whose guess differs in any bit.
// So the results are the serial walk's, for any cell and any input.
#pragma once

#include "common/lanes.cuh"
#include "common/tuple.cuh"
#include "scan/ops.cuh"
#include "scan/relay.cuh"

template <class Values> __device__ bool have_same_bits(const Wide<Values>& a, const Wide<Values>& b) {
  const auto bits = [](auto value) { return op::bitcast<op::Bits<decltype(value)>>(value); };
  bool same = true;
  each<kWidth>([&](int c) { each_index<Values::kSize>([&](auto i) { same &= bits(a.at[c][i]) == bits(b.at[c][i]); }); });
  return same;
}

template <class Carries> __device__ Carries from_last_warp(const Carries& own) {
  __shared__ Carries states[kWarpSize];
  if (warp() == warps() - 1) states[lane()] = own;
  __syncthreads();
  const Carries last = states[lane()];
  __syncthreads();
  return last;
}

// Returns whether this thread ends up with its column's final `state`. Every warp holds the same
// state between walks, so all take the same branches. One loop makes every walk, to keep the code short.
template <class Pass, class Carries> __device__ bool run_overlapped(Pass& pass, const Extents& extents, Carries& state) {
  static_assert(sizeof(Carries) <= CARRY_SIZE * kWidth * sizeof(State), "the host sizes the board for other states");
  const auto& chunks = pass.arguments.chunks;
  Carries* const seams = static_cast<Carries*>(extents.board) + pass.column.index;
  const auto guess = [&](int chunk) -> Carries& { return seams[2 * chunk * extents.columns]; };
  const auto end = [&](int chunk) -> Carries& { return seams[(2 * chunk + 1) * extents.columns]; };
  // Spares a cell that never forgets a search for each chunk.
  const auto is_right = [&](int chunk) { return __all_sync(kAllLanes, !pass.column.exists || have_same_bits(state, guess(chunk))); };
  // A right chunk's end is true, so later guesses can be checked against the ends before them, all at once.
  const auto first_wrong_after = [&](int right) {
    int first = extents.tiles;
#pragma unroll 16
    for (int chunk = extents.tiles - 1; chunk > right; --chunk) first = have_same_bits(end(chunk - 1), guess(chunk)) ? first : chunk;
    return least_of_lanes(first);
  };
  Baton<Carries> baton;
  baton.set_up();

  int chunk = pass.column.tile;
  pass.leads_in = chunk > 0;
  if (chunks.repairs) state = end(chunk++);
  while (true) {
    if (chunks.repairs) {
      if (chunk < extents.tiles && is_right(chunk)) chunk = first_wrong_after(chunk), state = end(chunk - 1);
      if (chunk == extents.tiles) return warp() == 0;
    }
    const i64 begin = chunk * chunks.steps;
    relay(pass, baton, pass.leads_in ? begin - chunks.lead_in : begin, pass.leads_in ? begin : min(begin + chunks.steps, pass.steps), state);
    state = from_last_warp(state);
    if (chunks.repairs) {
      ++chunk;
      continue;
    }
    if (warp() == 0 && pass.column.exists) (pass.leads_in ? guess(chunk) : end(chunk)) = state;
    if (!pass.leads_in) return false;
    pass.leads_in = false;
  }
}
