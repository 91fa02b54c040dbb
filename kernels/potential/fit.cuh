// Chooses each mixture's grid, and fits its pieces.
#pragma once

#include "potential/smoothness.cuh"
#include "potential/table.cuh"
#include "potential/tile.cuh"

// The grid for the narrowest sigma that there is room for. Pieces near narrower ones will be rough, so
// there is none if those are the most. Each warp works this out for itself.
__device__ inline Grid choose_grid(const Call& call, const Mixture& mixture) {
  State lowest = mixture.reweighted(0, 0).mean, highest = lowest;
  for (int k = lane(); k < kComponents; k += kWarpSize) {
    const State mean = mixture.reweighted(k, 0).mean;
    lowest = min(lowest, mean), highest = max(highest, mean);
  }
  lowest = least_of_lanes(lowest), highest = most_of_lanes(highest);
  const auto equal_pieces = [&](State width) {
    return (floor((highest / width - floor(lowest / width)) / kPiecesPerWarp) + 1) * kPiecesPerWarp;
  };

  State width = -log2(State(0));
  int served = 0;
  for (int k = lane(); k < kComponents; k += kWarpSize) {
    const State own = ldexp(State(1), ilogb(mixture.summary.shape.sigma(mixture.component(k)) / kRadius));
    if (equal_pieces(own) + 2 * kTail <= call.most_pieces && isfinite(own + 1 / own)) width = min(width, own), ++served;
  }
  width = least_of_lanes(width), served = sum_of_lanes(served);
  // An invalid mixture's largest weight is NaN.
  if (2 * served <= kComponents || !(mixture.summary.largest_weight > 0)) return {};
  return {floor(lowest / width) * width, width, 1 / width, int(equal_pieces(width))};
}

// A thread for each node.
extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks) fit_tables(const __grid_constant__ Call call) {
  const Assignment assignment(call, call.table_splits);
  const Mixture mixture(call, assignment.first_mixture);
  const Table table(call, mixture.index, choose_grid(call, mixture));
  if (assignment.split == 0 && threadIdx.x == 0) Table::stored_grid(call, mixture.index) = table.grid;

  constexpr int kPiecesPerBlock = kThreads / kNodes;
  const int first = assignment.split * kPiecesPerBlock + threadIdx.x / kNodes;
  for (int piece = first; piece < table.grid.pieces(); piece += assignment.splits * kPiecesPerBlock) {
    const Span span = table.grid.span(piece);
    const State x = span.own_node();
    const Smoothness smoothness(mixture, span);
    const Both both = functions_at(mixture, mixture.moments(x, [&](auto&&...) { return smoothness.pivot_at(x); }), x);
    const State value = coefficient_through(both.value), slope = coefficient_through(both.slope);
    // Far from 0, numbers may lie too far apart to hit the nodes. Evaluating must not overflow.
    const bool is_sound = span.place_of(x) == State(kBasis.nodes[own_power()]) && isfinite(64 * (fabs(value) + fabs(slope)));
    const bool is_smooth = least_of_lanes<kNodes>(int(smoothness.suits_a_polynomial() && is_sound));
    table.set_own_coefficients(piece, {is_smooth ? value : State(nan("")), slope});
  }
}
