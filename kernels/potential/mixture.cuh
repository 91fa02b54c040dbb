// A warp's mixture, and its sums at one x.
#pragma once

#include "potential/table.cuh"

// Sums over the components, relative to the pivot.
struct Moments {
  Pivot pivot;
  Bin bin;
  State total;
  State mean_slope;
  State slope_variance;
  State mean_squared_scale;
};

struct Mixture {
  bool exists;  // spare warps only move data
  i64 index;
  Summary summary;
  const ComponentPair* pairs;
  const Bin* bins;
  int bin_count;

  // The block must synchronise before it is used.
  __device__ Mixture(const Call& call, i64 first_of_block) {
    const int slot = warp() % kAcross;
    exists = first_of_block + slot < call.mixtures;
    index = exists ? first_of_block + slot : 0;
    summary = call.summaries[index];
    bin_count = call.bins_per_mixture;
    bins = call.bins + index * bin_count;
    pairs = call.components + index * kPairs;
    if constexpr (kStagesComponents) {
      __shared__ ComponentPair staged[kAcross][kStagesComponents ? kPairs : 1];
      const int first = warp() / kAcross * kWarpSize + lane();
      for (int pair = first; pair < kPairs; pair += kThreads / kAcross) staged[slot][pair] = pairs[pair];
      pairs = staged[slot];
    }
  }

  __device__ const Component& component(int k) const { return pairs[k / 2].at[k % 2]; }

  __device__ Bin bin_of(State x) const {
    const State place = (x - summary.origin) * summary.bins_per_unit;
    if (place >= 0 && place < bin_count) return bins[int(place)];
    return {0, kPairs, static_cast<unsigned short>(summary.heaviest), false};
  }

  __device__ Pivot pivot_in(const Bin& bin, State x) const {
    const Shape& shape = summary.shape;
    Pivot pivot = shape.pivot(component(bin.pivot), x);
    if (bin.is_settled) return pivot;
#pragma unroll 1
    for (int k = 2 * bin.begin; k < 2 * bin.end; ++k) {
      if (shape.term(component(k), pivot).exponent > 0) pivot = shape.pivot(component(k), x);
    }
    return pivot;
  }

  // The compiler drops the sums that a caller leaves unused.
  __device__ Moments moments(State x) const {
    const Shape& shape = summary.shape;
    const Bin bin = bin_of(x);
    const Pivot pivot = pivot_in(bin, x);
    State total = 0, first = 0, second = 0, squared_scales = 0;
#pragma unroll 2
    for (int pair = bin.begin; pair < bin.end; ++pair) {
      const ComponentPair both = pairs[pair];
      each<2>([&](int half) {
        const Term term = shape.term(both.at[half], pivot);
        const State value = value_of(term), scale = shape.scale(both.at[half]);
        total += value;
        first = fma(value, term.slope, first);
        second = fma(value * term.slope, term.slope, second);
        squared_scales = fma(value * scale, scale, squared_scales);
      });
    }
    const State mean = first / total, variance = fma(-mean, mean, second / total);
    const State mean_squared_scale = kSharedSigma ? shape.first_scale * shape.first_scale : squared_scales / total;
    return {pivot, bin, total, mean, variance, mean_squared_scale};
  }

  __device__ State f(const Moments& at) const {
    const State nearest = fma(State(kLn2) * at.pivot.distance, at.pivot.distance, summary.constant);
    return isinf(nearest) ? nearest : fma(-State(kLn2), at.pivot.log_height + log2(at.total), nearest);
  }

  __device__ State f_prime(const Moments& at) const {
    const Shape& shape = summary.shape;
    return kSlopePerDistance * fma(at.pivot.distance, shape.scale(at.pivot), at.mean_slope * shape.slope_unit());
  }

  __device__ State f_double_prime(const Moments& at) const {
    const State unit = summary.shape.slope_unit();
    return kSlopePerDistance * (at.mean_squared_scale - kSlopePerDistance * at.slope_variance * unit * unit);
  }
};
