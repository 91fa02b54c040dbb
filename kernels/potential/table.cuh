// Prepares each mixture: its components in logarithms, and a table of which ones matter where.
//
// The table cuts the x axis into bins. A bin leaves a component out only if its term is below rounding
// all over the bin, and would be so with the largest weight, which makes that hold for its weight's
// gradient too. The bin keeps one range of indices, so means in no order simply get wide ranges.
#pragma once

#include "potential/term.cuh"

struct alignas(8) Bin {
  unsigned short begin;  // a range of pairs
  unsigned short end;
  unsigned short pivot;
  unsigned short is_settled;  // whether `pivot` serves every x in the bin, or is only a place to start
};

// Eight values of `State`, as rust/cuda/src/potential/mod.rs allows.
struct alignas(8 * sizeof(State)) Summary {
  Shape shape;
  State origin;  // of the bins
  State bins_per_unit;
  State constant;  // of f
  State largest_weight;
  int heaviest;

  __device__ bool is_empty() const { return largest_weight == 0; }
};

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
  Summary summary{{State(kScaleTimesSigma) / given.sigma(0)},
                  lowest - margin,
                  bins / (highest - lowest + 2 * margin),
                  State(kHalfLnTwoPi + log(double(given.sigma(0))) - log(double(largest))),
                  largest,
                  most_of_lanes(heaviest)};
  if (!__all_sync(kAllLanes, is_valid)) summary.origin = summary.largest_weight = nan("");
  return summary;
}

__device__ inline Bin bound(const Parameters& given, const Summary& summary, const Component* components, int index) {
  // A little more than the bin, to cover the rounding here and in the look-up.
  const State centre = (index + State(0.5)) / summary.bins_per_unit, radius = State(0.52) / summary.bins_per_unit;
  const auto squared_distance = [&](int k, State slack) {
    const State gap = fabs(given.mu[k] - summary.origin - centre) + slack;
    const State distance = relu(gap) * summary.shape.scale(components[k]);
    return distance * distance;
  };

  // The largest term is at least `floor` everywhere in the bin.
  int pivot = summary.heaviest;
  State floor = components[pivot].log_height - squared_distance(pivot, radius);
#pragma unroll 4
  for (int k = 0; k < kComponents; ++k) {
    const State least = components[k].log_height - squared_distance(k, radius);
    if (least > floor) floor = least, pivot = k;
  }

  // All that is left out then adds up to less than half a unit in the last place.
  const State negligible = floor - (sizeof(State) == 8 ? 53 : 24) - log2f(kComponents);
  constexpr State kPivotShortfall = 4;
  int begin = pivot, last = pivot;
  bool is_settled = true;
#pragma unroll 4
  for (int k = 0; k < kComponents; ++k) {
    const State nearest = squared_distance(k, -radius);
    if (!(summary.shape.log_unit_height(components[k]) - nearest < negligible)) begin = min(begin, k), last = max(last, k);
    is_settled &= components[k].log_height - nearest - floor <= kPivotShortfall;
  }
  using Index = unsigned short;
  return {Index(begin / 2), Index(last / 2 + 1), Index(pivot), is_settled};
}

// A block for each mixture, with a thread for each bin.
extern "C" __global__ void __launch_bounds__(kThreads) tabulate(const __grid_constant__ Call call) {
  const i64 mixture = blockIdx.x;
  const Parameters given(call, mixture);
  const Summary summary = summarise(given, call.bins_per_mixture);
  if (threadIdx.x == 0) call.summaries[mixture] = summary;

  Component* components = call.components[mixture * kPairs].at;
  const double log_largest = log2(double(summary.largest_weight));
  for (int k = threadIdx.x; k < 2 * kPairs; k += kThreads) {
    const State weight = k < kComponents ? given.weight[k] : 0;
    const int source = min(k, kComponents - 1);
    Component component = summary.shape.component(given.mu[source], given.sigma(source), log2(double(weight)) - log_largest);
    // A weightless term must stay 0, even where its distance would win it an infinite factor.
    if (weight == 0) component.mean = given.mu[summary.heaviest];
    if (isnan(summary.origin)) component.mean = summary.origin;
    components[k] = component;
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < call.bins_per_mixture; bin += kThreads) {
    call.bins[mixture * call.bins_per_mixture + bin] = bound(given, summary, components, bin);
  }
}
