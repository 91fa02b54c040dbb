// The Gaussian-mixture potential f and its derivative.

#include "potential/mixture.cuh"
#include "potential/prepare.cuh"
#include "potential/table.cuh"
#include "potential/tile.cuh"

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    potential_forward(const __grid_constant__ Arguments arguments) {
  __shared__ Stage values, slopes;
  const Assignment assignment(arguments.call, arguments.call.splits);
  const Mixture mixture(arguments.call, assignment.first_mixture);
  const Table table(arguments.call, mixture.index);
  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    tile.load({{arguments.call.x, values}});
#pragma unroll 1
    for (int item = 0; item < kItems && mixture.exists && tile.has(item); ++item) {
      const State x = tile.own(values, item) * mixture.summary.scale;
      Both both = table.at(x);
      if (mixture.summary.is_empty()) {
        both = {mixture.summary.constant, 0};
      } else if (both.is_missing()) {
        both = functions_at(mixture, mixture.moments(x), x);
      }
      tile.own(values, item) = both.value;
      tile.own(slopes, item) = both.slope * mixture.summary.scale;
    }
    tile.exchange();
    tile.store(values, arguments.f);
    tile.store(slopes, arguments.f_prime);
  });
}
