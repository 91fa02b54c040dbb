// Sums the shares that blocks have in the parameter gradients. A fixed order and no atomics make it
// repeatable.

#include "common/numeric.cuh"

#include "generated/arguments.cuh"

using Summand = SUMMAND;
constexpr int kMaxThreads = MAX_THREADS;

// A block's x axis runs over channels, and its y axis, a power of two, over rows. The grid's x axis
// runs over groups and blocks of channels, and its y axis over parameters.
extern "C" __global__ void __launch_bounds__(kMaxThreads)
    sum_rows(const __grid_constant__ Arguments arguments) {
  const auto& param = arguments.params[blockIdx.y];
  const i64 channels = param.channels, rows = arguments.rows_per_group;
  const unsigned blocks_per_group = arguments.blocks_per_group;
  const i64 group = blockIdx.x / blocks_per_group;
  const i64 channel = i64(blockIdx.x % blocks_per_group) * blockDim.x + threadIdx.x;

  constexpr int kBatch = 8;  // loads in flight at once
  double total = 0;
#pragma unroll 1
  for (i64 first = threadIdx.y; first < rows && channel < channels; first += kBatch * blockDim.y) {
    Summand batch[kBatch];
    each<kBatch>([&](int b) {
      const i64 row = first + b * blockDim.y;
      batch[b] = row < rows ? __ldg(param.shares + (group * rows + row) * channels + channel) : 0;
    });
    Summand subtotal = 0;
    each<kBatch>([&](int b) { subtotal += batch[b]; });
    total += subtotal;
  }

  __shared__ double totals[kMaxThreads];
  double* own = totals + threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) *own = total;
    __syncthreads();
    if (threadIdx.y < half) total += own[half * blockDim.x];
  }
  if (threadIdx.y == 0 && channel < channels) param.sums[group * channels + channel] = total;
}
