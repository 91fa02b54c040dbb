// The Gaussian-mixture potential f and its derivative.

#include "potential/mixture.cuh"
#include "potential/tile.cuh"

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    potential_forward(const __grid_constant__ Arguments arguments) {
  __shared__ Stage values, slopes;
  const Assignment assignment(arguments.call);
  const Mixture mixture(arguments.call, assignment.first_mixture);
  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    tile.load(arguments.call.x, values);
    __syncthreads();
#pragma unroll 1
    for (int item = 0; item < kItems && mixture.exists && tile.has(item); ++item) {
      const State x = tile.own(values, item) * mixture.summary.scale;
      const Moments moments = mixture.moments(x);
      const bool is_empty = mixture.summary.is_empty();
      tile.own(values, item) = is_empty ? mixture.summary.constant : mixture.f(moments, x);
      tile.own(slopes, item) = is_empty ? 0 : moments.f_prime * mixture.summary.scale;
    }
    __syncthreads();
    tile.store(values, arguments.f);
    tile.store(slopes, arguments.f_prime);
  });
}
