// Sums a band's values over a warp's channels, for each step of a slice, in a fixed order.
//
// At each exchange a lane gives away half of its values and keeps the other half, so a value costs one
// shuffle, not five. Bands are twisted so that all lanes give away the same slots, with no selects.
#pragma once

#include "selective/tile.cuh"

__device__ inline State from_lane(State value, int distance) { return __shfl_xor_sync(kAllLanes, value, distance); }

// From the states' order to this lane's, or back.
__device__ inline Band twisted(Band band) {
  each<2>([&](int bit) {
    const Band before = band;
    each<kBandStates>([&](int j) { band[j] = lane_twist() >> bit & 1 ? before[j ^ 1 << bit] : before[j]; });
  });
  return band;
}

// The whole warp must call each method.
class LaneSums {
  static constexpr int kAlike = kWarpSize / kBandStates;  // the lanes that have one twist

  // Each is summed over four lanes, and is for this lane's twist.
  State sums_[kSteps] = {};

 public:
  __device__ void put(int step, const Band& band, State factor) {
    const State near = fma(band[0], factor, from_lane(band[1] * factor, kAlike));
    const State far = fma(band[2], factor, from_lane(band[3] * factor, kAlike));
    sums_[step] = near + from_lane(far, 2 * kAlike);
  }

  // Writes this block's share. A step that was not put is 0.
  __device__ void write(const Tile& tile, const Shares& shares, i64 slice, int round) {
    each<3>([&](int level) {
      const int distance = 1 << level;
      const bool keeps_odd = lane() & distance;
      each_below<kSteps / 2>(kSteps / 2 >> level, [&](int pair) {
        const State even = sums_[2 * pair], odd = sums_[2 * pair + 1];
        sums_[pair] = (keeps_odd ? odd : even) + from_lane(keeps_odd ? even : odd, distance);
      });
    });
    const i64 first = slice * kSteps + lane() % kAlike;
    State* own = tile.at<State, 0>(shares.first, first) + tile.block * shares.size + first_state(round) + lane_twist();
    const bool is_wanted = shares.first.start && lane_twist() < states_in(round);
    each<kSteps / kAlike>([&](int k) {
      if (is_wanted && first + k * kAlike < tile.steps) __stwb(shifted(own, k * kAlike * shares.first.step_stride), sums_[k]);
    });
  }
};
