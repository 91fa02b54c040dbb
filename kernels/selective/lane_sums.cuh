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

  // For this lane's twist. Merging leaves every `kAlike`th, which is then for a step of this lane's own.
  State sums_[kSteps] = {};

 public:
  __device__ void put(int step, const Band& band, State factor) {
    const State near = fma(band[0], factor, from_lane(band[1] * factor, kAlike));
    const State far = fma(band[2], factor, from_lane(band[3] * factor, kAlike));
    sums_[step] = near + from_lane(far, 2 * kAlike);
  }

  // Follows every step, from the last to the first, so that few sums are held. One that was not put is 0.
  __device__ void merge(int step) {
    each<3>([&](int level) {
      const int distance = 1 << level;
      if (step % (2 * distance) != 0) return;
      const bool keeps_later = lane() & distance;
      const State earlier = sums_[step], later = sums_[step + distance];
      sums_[step] = (keeps_later ? later : earlier) + from_lane(keeps_later ? earlier : later, distance);
    });
  }

  // Writes this block's share.
  __device__ void write(const Tile& tile, const Shares& shares, i64 slice, int round) const {
    const i64 first = slice * kSteps + lane() % kAlike;
    State* own = tile.at<State, 0>(shares.first, first) + tile.block * shares.size + first_state(round) + lane_twist();
    const bool is_wanted = shares.first.start && lane_twist() < states_in(round);
    each<kSteps / kAlike>([&](int k) {
      const int step = k * kAlike;
      if (is_wanted && first + step < tile.steps) __stwb(shifted(own, step * shares.first.step_stride), sums_[step]);
    });
  }
};
