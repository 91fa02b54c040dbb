// The gradients of a·f + b·f', for cotangents a and b. A lane sums over the components for each of its
// elements, which gives d_x. Then the roles turn, for the parameters' gradients. An element that
// a table serves is spared both, and its piece's nodes stand for it at the end.

#include "potential/mixture.cuh"
#include "potential/prepare.cuh"
#include "potential/shares.cuh"
#include "potential/table.cuh"
#include "potential/tile.cuh"

// A mixture's warps deal its pieces among them.
__device__ inline void add_nodes(const Table& table, const Mixture& mixture, const Share& share) {
  const int first = share.index * kPiecesPerWarp + lane() / kNodes;
  for (int piece = first; piece < table.grid.pieces(); piece += share.count * kPiecesPerWarp) {
    const auto [a, b] = table.cotangents_at_node(piece);
    Items nodes{};
    if (a != 0 || b != 0) nodes.put(0, mixture.summary.shape, mixture.moments(table.grid.span(piece).own_node()), a, b);
    share.add(nodes);
  }
}

// Any pointer may be null.
extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    potential_backward(const __grid_constant__ Arguments arguments) {
  __shared__ Stage values, d_f, d_f_prime;
  const Assignment assignment(arguments.call, arguments.call.splits);
  const Mixture mixture(arguments.call, assignment.first_mixture);
  const Table table(arguments.call, mixture.index);
  const Share share(arguments.call, arguments.shares, assignment, mixture);
  const bool has_share = arguments.shares && mixture.exists;
  if (has_share) share.clear();

  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    tile.load({{arguments.call.x, values}, {arguments.d_f, d_f}, {arguments.d_f_prime, d_f_prime}});
#pragma unroll 1
    for (int first = 0; first < kItems; first += kHeldItems) {
      Items items{};
      each<kHeldItems>([&](int held) {
        const int item = first + held;
        const State scale = mixture.summary.scale;
        const State x = tile.own(values, item) * scale, a = tile.own(d_f, item), b = tile.own(d_f_prime, item) * scale;
        tile.own(values, item) = 0;
        if (!mixture.exists || !tile.has(item) || mixture.summary.is_empty()) return;
        Both both = table.at(x);
        if (both.is_missing()) {
          const Moments moments = mixture.moments(x);
          both = functions_at(mixture, moments, x);
          items.put(held, mixture.summary.shape, moments, a, b);
        }
        tile.own(values, item) = fma(a, both.value, b * both.slope) * scale;
      });
      if (has_share) share.add(items);
    }
    tile.exchange();
    tile.store(values, arguments.d_x);
  });
  if (kHasTables && has_share) add_nodes(table, mixture, share);
}

// Runs after `sum_rows`, with a thread for each component.
extern "C" __global__ void finish_gradients(const __grid_constant__ Arguments arguments) {
  finish(arguments.call, arguments.d_weight, arguments.d_mu, arguments.d_sigma);
}
