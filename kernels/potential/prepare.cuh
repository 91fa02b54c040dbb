// Prepares each mixture: its components in logarithms, and which ones matter where.
//
// The x axis is cut into bins. A bin leaves a component out only if its term is below rounding
// all over the bin, and would be so with the largest weight, which makes that hold for its weight's
// gradient too. The bin keeps one range of indices, so means in no order simply get wide ranges.
#pragma once

#include "potential/bins.cuh"

struct Parameters {
  const State* weight;
  const State* mu;
  const State* sigmas;

  __device__ Parameters(const Call& call, i64 mixture)
      : weight(call.weight + mixture * kComponents),
        mu(call.mu + mixture * kComponents),
        sigmas(call.sigma + mixture * (kSharedSigma ? 1 : kComponents)) {}

  __device__ State sigma(int k) const { return sigmas[kSharedSigma ? 0 : k]; }
};

// Each warp works this out for itself. An invalid parameter makes `origin` NaN.
__device__ inline Summary summarise(const Parameters& given, int bins) {
  State largest = 0, lowest = given.mu[0], highest = lowest, widest = 0;
  bool is_valid = true;
  for (int k = lane(); k < kComponents; k += kWarpSize) {
    const State weight = given.weight[k], mean = given.mu[k], sigma = given.sigma(k);
    is_valid &= weight >= 0 && sigma > 0 && isfinite(weight) && isfinite(mean) && isfinite(sigma);
    largest = max(largest, weight), widest = max(widest, sigma);
    lowest = min(lowest, mean), highest = max(highest, mean);
  }
  largest = most_of_lanes(largest), widest = most_of_lanes(widest);
  lowest = least_of_lanes(lowest), highest = most_of_lanes(highest);
  int heaviest = 0;
  for (int k = lane(); k < kComponents; k += kWarpSize) heaviest = given.weight[k] == largest ? k : heaviest;

  constexpr double kHalfLnTwoPi = 0.918938533204672741780;
  const State margin = max(4 * widest, (highest - lowest) / 4);
  constexpr int kMostShift = kMaxExponent - 2;
  const State scale = ldexp(State(1), -min(max(ilogb(given.sigma(0)), -kMostShift), kMostShift));
  const State first_sigma = given.sigma(0) * scale;
  Summary summary{{first_sigma, 1 / (first_sigma * first_sigma)},
                  scale,
                  (lowest - margin) * scale,
                  bins / ((highest - lowest + 2 * margin) * scale),
                  State(kHalfLnTwoPi + log(double(given.sigma(0))) - log(double(largest))),
                  largest,
                  most_of_lanes(heaviest)};
  if (!__all_sync(kAllLanes, is_valid)) summary.origin = summary.largest_weight = nan("");
  return summary;
}

template <class Body> __device__ void each_own_component(Body body) {
#pragma unroll 4
  for (int k = threadIdx.x % kBinLanes; k < kComponents; k += kBinLanes) body(k);
}

// The bin's lanes deal the components among them. The whole warp must call it.
__device__ inline Bin bound(const Parameters& given, const Summary& summary, const Component* components, int index) {
  // A little more than the bin, to cover the rounding here and in the look-up.
  const State centre = (index + State(0.5)) / summary.bins_per_unit, radius = State(0.52) / summary.bins_per_unit;
  const auto fall = [&](int k, State slack) {
    const State gap = relu(fabs(given.mu[k] * summary.scale - summary.origin - centre) + slack);
    return summary.shape.fall(components[k], gap);
  };

  // The largest term is at least `floor` everywhere in the bin.
  int pivot = summary.heaviest;
  State floor = components[pivot].log_height - fall(pivot, radius);
  each_own_component([&](int k) {
    const State least = components[k].log_height - fall(k, radius);
    if (least > floor) floor = least, pivot = k;
  });
  const State own_floor = floor;
  floor = most_of_lanes<kBinLanes>(floor), pivot = most_of_lanes<kBinLanes>(own_floor < floor ? 0 : pivot);

  State runner_up = log2(State(0));
  each_own_component([&](int k) {
    if (are_alike(summary.shape, components[k], components[pivot])) return;
    runner_up = fmax(runner_up, components[k].log_height - fall(k, radius));
  });

  // All that is left out adds up to less than half a unit in the runner-up's last place.
  const State negligible = most_of_lanes<kBinLanes>(runner_up) - kDigits - log2f(kComponents);
  constexpr State kPivotShortfall = 4, kModerateHeight = 40;
  constexpr State kModerateGradient = 96;  // of a weight that is tiny or 0
  int begin = pivot, last = pivot;
  bool is_tame = fabs(components[pivot].log_height) <= kModerateHeight;
  each_own_component([&](int k) {
    const State nearest = fall(k, -radius), at_full_weight = summary.shape.log_unit_height(components[k]) - nearest;
    const State importance = at_full_weight + sharpness(summary.shape, components[k], components[pivot]);
    if (!(importance < negligible)) begin = min(begin, k), last = max(last, k);
    is_tame &= components[k].log_height - nearest - floor <= kPivotShortfall && at_full_weight - floor <= kModerateGradient;
  });
  using Index = unsigned short;
  return {Index(least_of_lanes<kBinLanes>(begin) / 2), Index(most_of_lanes<kBinLanes>(last) / 2 + 1), Index(pivot),
          Index(least_of_lanes<kBinLanes>(int(is_tame)))};
}

// The grid's x axis runs over mixtures, and its y axis over bins. A mixture's blocks all write the same
// summary and components, so that none waits for another.
extern "C" __global__ void __launch_bounds__(kThreads) prepare_mixtures(const __grid_constant__ Call call) {
  const i64 mixture = blockIdx.x;
  const Parameters given(call, mixture);
  const Summary summary = summarise(given, call.bins_per_mixture);
  if (threadIdx.x == 0) call.summaries[mixture] = summary;

  Component* components = call.components[mixture * kPairs].at;
  const double log_largest = log2(double(summary.largest_weight));
  for (int k = threadIdx.x; k < 2 * kPairs; k += kThreads) {
    const State weight = k < kComponents ? given.weight[k] : 0;
    const int source = min(k, kComponents - 1);
    // A weightless term must stay 0, even where its own mean would win it an infinite factor.
    const State mean = isnan(summary.origin) ? summary.origin : given.mu[weight == 0 ? summary.heaviest : source];
    const State log_weight = log2(double(weight)) - log_largest;
    components[k] = summary.shape.component(mean * summary.scale, given.sigma(source) * summary.scale, log_weight);
  }
  __syncthreads();
  const int index = (blockIdx.y * kThreads + threadIdx.x) / kBinLanes;
  if (__all_sync(kAllLanes, index >= call.bins_per_mixture)) return;
  const Bin bin = bound(given, summary, components, index);
  if (index < call.bins_per_mixture && threadIdx.x % kBinLanes == 0) call.bins[mixture * call.bins_per_mixture + index] = bin;
}
