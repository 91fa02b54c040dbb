// Bounds the error of interpolating, from the parameters alone. Sampling a piece would miss a narrow
// component between its nodes, and says nothing about the parameters' gradients.
//
// A function that is analytic and bounded on a disc of `kRadius` half-widths is interpolated at 8
// Chebyshev nodes to about (2·kRadius)^-8. Every term is analytic. So their sum's logarithm is, and
// each term's share of it, as long as the sum stays away from 0.
#pragma once

#include "potential/grid.cuh"
#include "potential/mixture.cuh"

// Where the error is about a unit of rounding: 2^(kDigits / 8 - 1).
constexpr State kRadius = sizeof(State) == 8 ? 49.35 : 4;

// The logarithm of a term over the pivot's, as a quadratic in t. It takes the largest weight, so as to
// cover the gradient of the component's own.
struct Ratio {
  State level, slope, curvature;
  State log_weight;

  __device__ State most() const { return level + fabs(slope) + relu(curvature); }
  __device__ State least() const { return level - fabs(slope) - relu(-curvature); }
  __device__ State at_centre() const { return power_of_two(level + log_weight); }
};

// A piece's lanes deal its components among them. The whole warp must take part.
class Smoothness {
  const Mixture& mixture_;
  const Shape& shape_;
  const Span span_;
  const Range range_;
  const Component largest_;
  const Pivot pivot_;

 public:
  __device__ Smoothness(const Mixture& mixture, const Span& span)
      : mixture_(mixture),
        shape_(mixture.summary.shape),
        span_(span),
        range_(mixture.range_over(span.centre - span.half, span.centre + span.half)),
        largest_(largest()),
        pivot_(shape_.pivot(largest_, span.centre)) {}

  // The largest term at the centre is about the largest all over a smooth piece.
  __device__ Pivot pivot_at(State x) const { return shape_.pivot(largest_, x); }

  __device__ bool suits_a_polynomial() const {
    // How far the sum may move on the disc, once its trend is divided out, from the 1 at its centre.
    constexpr State kMostDrift = 0.7;
    // How much one term's natural logarithm may change on the disc, for its own gradients to stay accurate.
    constexpr State kMostChange = 5;
    // The bits by which a weightless term may pass the pivot. Larger ones may be capped.
    constexpr State kMostLevel = 64;

    State total = 0, trend = 0;
    const State negligible = yardstick() - (kDigits - 1);
    each_relevant(negligible, [&](const Ratio& ratio) { total += ratio.at_centre(), trend += ratio.at_centre() * ratio.slope; });
    total = sum_of_lanes<kNodes>(total), trend = sum_of_lanes<kNodes>(trend) / total;

    State drift = 0;
    each_relevant(negligible, [&](const Ratio& ratio) {
      const State linear = State(kLn2) * kRadius * fabs(ratio.slope - trend);
      const State change = fma(State(kLn2) * kRadius * kRadius, fabs(ratio.curvature), linear);
      // The linear parts cancel, since the trend is their mean.
      const bool is_moderate = change <= kMostChange && ratio.most() <= kMostLevel;
      drift += is_moderate ? ratio.at_centre() * (exponential(change) - 1 - linear) : total;
    });
    return sum_of_lanes<kNodes>(drift) < kMostDrift * total;
  }

 private:
  template <class Body> __device__ void each_component(Body body) const {
#pragma unroll 1
    for (int k = range_.begin + own_power(); k < range_.end; k += kNodes) body(k);
  }

  template <class Body> __device__ void each_relevant(State negligible, Body body) const {
    // A term enters f'' times the square of its slope.
    constexpr State kSlopeBits = 5;
    each_component([&](int k) {
      const Ratio ratio = ratio_of(k);
      if (!(ratio.most() + sharpness(shape_, mixture_.component(k), largest_) + kSlopeBits <= negligible)) body(ratio);
    });
  }

  __device__ Component largest() const {
    State highest = log2(State(0));
    int index = mixture_.summary.heaviest;
    each_component([&](int k) {
      const Component& component = mixture_.component(k);
      const State height = component.log_height - shape_.fall(component, span_.centre - component.mean);
      if (height > highest) highest = height, index = k;
    });
    return mixture_.component(most_of_lanes<kNodes>(highest == most_of_lanes<kNodes>(highest) ? index : 0));
  }

  __device__ Ratio ratio_of(int k) const {
    const Component& component = mixture_.component(k);
    const Term term = shape_.term(mixture_.reweighted(k, 0), pivot_);
    return {term.exponent - pivot_.shift,
            -2 * kHalfLog2e * span_.half * shape_.excess_unit() * term.excess,
            shape_.fall(largest_, span_.half) - shape_.fall(component, span_.half),
            component.log_height - shape_.log_unit_height(component)};
  }

  // The level that rounding is measured against: the pivot's, or for gradients the runner-up's.
  __device__ State yardstick() const {
    if (!kIsBackward) return 0;
    State runner_up = log2(State(0));
    each_component([&](int k) {
      const Ratio ratio = ratio_of(k);
      if (!are_alike(shape_, mixture_.component(k), largest_)) runner_up = fmax(runner_up, ratio.least() + ratio.log_weight);
    });
    return fmin(most_of_lanes<kNodes>(runner_up), State(0));
  }
};
