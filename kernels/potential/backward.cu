// The gradients of a·f + b·f', for cotangents a and b. A lane sums over the components for each of its
// elements, which gives d_x. Then the roles turn, for the parameters' gradients.

#include "potential/mixture.cuh"
#include "potential/shares.cuh"
#include "potential/tile.cuh"

// Any pointer may be null.
extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    potential_backward(const __grid_constant__ Arguments arguments) {
  __shared__ Stage values, d_f, d_f_prime;
  const Assignment assignment(arguments.call);
  const Mixture mixture(arguments.call, assignment.first_mixture);
  const Share share(arguments.call, arguments.shares, assignment, mixture);
  const bool has_share = arguments.shares && mixture.exists;
  if (has_share) share.clear();

  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    tile.load(arguments.call.x, values);
    tile.load(arguments.d_f, d_f);
    tile.load(arguments.d_f_prime, d_f_prime);
    __syncthreads();
    Items items{};
    each<kItems>([&](int item) {
      const State scale = mixture.summary.scale;
      const State x = tile.own(values, item) * scale, a = tile.own(d_f, item), b = tile.own(d_f_prime, item) * scale;
      tile.own(values, item) = 0;
      if (!mixture.exists || !tile.has(item) || mixture.summary.is_empty()) return;
      const Moments moments = mixture.moments(x);
      tile.own(values, item) = fma(a, moments.f_prime, b * moments.f_double_prime) * scale;
      const State unit = 1 / moments.total, gain = b * mixture.summary.shape.excess_unit() * unit;
      items.elements[item] = {moments.pivot, -fma(gain, moments.mean_excess, a * unit), gain};
      items.bins[item] = moments.bin;
    });
    __syncthreads();
    tile.store(values, arguments.d_x);
    if (has_share) share.add(items);
  });
}

// Runs after `sum_rows`, with a thread for each component.
extern "C" __global__ void finish_gradients(const __grid_constant__ Arguments arguments) {
  finish(arguments.call, arguments.d_weight, arguments.d_mu, arguments.d_sigma);
}
