// A warp's mixture, and its sums at one x.
#pragma once

#include "potential/bins.cuh"

// Sums over the components, relative to the pivot. Lengths are scaled.
struct Moments {
  Pivot pivot;
  Bin bin;
  State total;
  State mean_excess;
  State f_prime;
  State f_double_prime;
};

struct Range {
  int begin, end;
};

struct Mixture {
  bool exists;  // spare warps only move data
  i64 index;
  Summary summary;
  const ComponentPair* pairs;
  const State* means;  // not scaled
  const Bin* bins;
  int bin_count;

  // The whole block must call it.
  __device__ Mixture(const Call& call, i64 first_of_block) {
    const int slot = warp() % kAcross;
    exists = first_of_block + slot < call.mixtures;
    index = exists ? first_of_block + slot : 0;
    summary = call.summaries[index];
    means = call.mu + index * kComponents;
    bin_count = call.bins_per_mixture;
    bins = call.bins + index * bin_count;
    pairs = call.components + index * kPairs;
    if constexpr (kStagesComponents) {
      __shared__ ComponentPair staged[kAcross][kStagesComponents ? kPairs : 1];
      const int first = warp() / kAcross * kWarpSize + lane();
      for (int pair = first; pair < kPairs; pair += kThreads / kAcross) staged[slot][pair] = pairs[pair];
      pairs = staged[slot];
      __syncthreads();
    }
  }

  __device__ const Component& component(int k) const { return pairs[k / 2].at[k % 2]; }

  // What the component would be with this weight over the largest. It has its own mean even if it is weightless.
  __device__ Component reweighted(int k, State log_weight) const {
    Component changed = component(k);
    changed.mean = means[k] * summary.scale;
    changed.log_height = log_weight + summary.shape.log_unit_height(changed);
    return changed;
  }

  // The components that matter anywhere from `low` to `high`.
  __device__ Range range_over(State low, State high) const {
    const State first = place_of(low), last = place_of(high);
    if (!(first >= 0 && last < bin_count)) return {0, kComponents};
    int begin = kPairs, end = 0;
    for (int bin = int(first); bin <= int(last); ++bin) begin = min(begin, int(bins[bin].begin)), end = max(end, int(bins[bin].end));
    return {2 * begin, min(2 * end, kComponents)};
  }

  // The compiler drops the sums that a caller leaves unused.
  __device__ Moments moments(State scaled_x) const {
    return moments(scaled_x, [&](const Bin& bin, const Pivot& first) { return largest(bin, first, scaled_x); });
  }

  // `find_pivot(bin, first)` is asked for one where the bin's own does not serve.
  template <class FindPivot> __device__ Moments moments(State scaled_x, FindPivot find_pivot) const {
    const Bin bin = bin_of(scaled_x);
    Pivot pivot = summary.shape.pivot(component(bin.pivot), scaled_x);
    Sums sums;
    if (bin.is_tame) {
      pivot.shift = 0;
      sums = sums_over<true>(bin, pivot);
    } else {
      pivot = find_pivot(bin, pivot);
      sums = sums_over<false>(bin, pivot);
    }
    const State unit = summary.shape.excess_unit(), share = 1 / sums.total;
    const State mean = sums.first * share, variance = fma(-mean, mean, sums.second * share);
    const State precision = kSharedSigma ? summary.shape.first_precision : sums.precision * share;
    return {pivot, bin, sums.total, mean, fma(mean, unit, pivot.slope), fma(-variance * unit, unit, precision)};
  }

  __device__ State f(const Moments& at, State scaled_x) const {
    const State nearest = fma((scaled_x - at.pivot.mean) / 2, at.pivot.slope, summary.constant);
    return isinf(nearest) ? nearest : fma(-State(kLn2), at.pivot.shift + log2(at.total), nearest);
  }

 private:
  struct Sums {
    State total, first, second, precision;
  };

  __device__ State place_of(State x) const { return (x - summary.origin) * summary.bins_per_unit; }

  __device__ Bin bin_of(State x) const {
    const State place = place_of(x);
    if (place >= 0 && place < bin_count) return bins[int(place)];
    return {0, kPairs, static_cast<unsigned short>(summary.heaviest), false};
  }

  __device__ Pivot largest(const Bin& bin, Pivot pivot, State x) const {
#pragma unroll 1
    for (int k = 2 * bin.begin; k < 2 * bin.end; ++k) {
      if (summary.shape.term(component(k), pivot).exponent > pivot.shift) pivot = summary.shape.pivot(component(k), x);
    }
    return pivot;
  }

  template <bool kIsTame> __device__ Sums sums_over(const Bin& bin, const Pivot& pivot) const {
    Sums sums{};
    const auto add = [&](const ComponentPair both) {
      each<2>([&](int half) {
        const Term term = summary.shape.term(both.at[half], pivot);
        const State value = value_of<kIsTame>(term, pivot);
        sums.total += value;
        sums.first = fma(value, term.excess, sums.first);
        sums.second = fma(value * term.excess, term.excess, sums.second);
        sums.precision = fma(value, summary.shape.precision(both.at[half]), sums.precision);
      });
    };
    // Long strides stop well before the end, or the lanes of short ranges would wait for each other twice.
    constexpr int kStride = 8;
    int pair = bin.begin;
#pragma unroll 1
    for (; kIsTame && pair + 2 * kStride <= bin.end; pair += kStride) each<kStride>([&](int i) { add(pairs[pair + i]); });
#pragma unroll 2
    for (; pair < bin.end; ++pair) add(pairs[pair]);
    return sums;
  }
};
