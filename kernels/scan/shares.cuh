// A block's share in a parameter's gradient. `sum_rows` adds up those of all blocks.
#pragma once

#include "scan/column.cuh"
#include "scan/folded.cuh"

// Adds up the folds' and warps' parts of one parameter gradient, in a fixed order.
// `shares` is [stacks, tiles, channels].
__device__ inline void write_share(const Extents& extents, const Column& column, Vector total, State* shares) {
#pragma unroll
  for (int distance = 1; distance < kFolds; distance *= 2) {
    const Vector other = from_fold(total, fold() ^ distance);
    each<kWidth>([&](int c) { total.at[c] += other.at[c]; });
  }
  if constexpr (!kSideBySide) {
    __shared__ Vector parts[kMaxWarps][kWarpSize];
    __syncthreads();
    parts[warp()][lane()] = total;
    __syncthreads();
    if (warp() != 0) return;
    for (int other = 1; other < warps(); ++other) {
      each<kWidth>([&](int c) { total.at[c] += parts[other][lane()].at[c]; });
    }
  }
  if (!column.exists) return;
  const i64 first = (column.stack * extents.tiles + column.tile) * extents.columns_per_row * kWidth + column.channel;
  each<kWidth>([&](int c) { shares[(first + c) * SHARE_PITCH] = total.at[c]; });
}
