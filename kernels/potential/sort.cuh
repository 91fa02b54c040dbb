// A block's radix sort, in which each lane counts one digit.
#pragma once

#include "potential/config.cuh"

constexpr int kDigitBits = 5;

using Keys = unsigned[kThreads * kItems];

// Sorts the threads' keys by one digit, and keeps the order of those that share it. That order runs over
// warps, then items, then lanes. Each thread then gets its keys anew in that order.
__device__ inline void sort_by_digit(int first_bit, unsigned (&own)[kItems], Keys& sorted) {
  __shared__ int counts[kWarps][kWarpSize];
  const auto digit = [&](int item) { return int(own[item] >> first_bit) % kWarpSize; };

  int ranks[kItems], count = 0;
  each<kItems>([&](int item) {
    unsigned have_my_digit = kAllLanes;
    each<kDigitBits>([&](int bit) {
      const unsigned have_bit = __ballot_sync(kAllLanes, digit(item) >> bit & 1);
      have_my_digit &= lane() >> bit & 1 ? have_bit : ~have_bit;
    });
    const unsigned alike = __shfl_sync(kAllLanes, have_my_digit, digit(item));
    ranks[item] = __shfl_sync(kAllLanes, count, digit(item)) + __popc(alike & lanes_before());
    count += __popc(have_my_digit);
  });
  counts[warp()][lane()] = count;
  __syncthreads();

  int total = 0, start = 0;
  each<kWarps>([&](int other) {
    if (other == warp()) start = total;
    total += counts[other][lane()];
  });
  int up_to_mine = total;
  each<kDigitBits>([&](int bit) {
    const int lower = __shfl_up_sync(kAllLanes, up_to_mine, 1 << bit);
    if (lane() >= 1 << bit) up_to_mine += lower;
  });
  start += up_to_mine - total;

  each<kItems>([&](int item) { sorted[__shfl_sync(kAllLanes, start, digit(item)) + ranks[item]] = own[item]; });
  __syncthreads();
  each<kItems>([&](int item) { own[item] = sorted[(warp() * kItems + item) * kWarpSize + lane()]; });
}
