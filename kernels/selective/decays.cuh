// A band's decays over one slice.
//
// The special-function unit errs to one side, and that would add up over a state's whole memory. So
// their product is set against the slice's true decay, and what is carried on is put right.
#pragma once

#include "selective/flags.cuh"

constexpr State kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

class Decays {
  Band rates_, products_ = {1, 1, 1, 1};
  State span_ = 0;

 public:
  // `rates` is `a`, as powers of two.
  __device__ explicit Decays(const Band& rates) : rates_(rates) {}

  // ΣΔ so far.
  __device__ State span() const { return span_; }

  __device__ Band next(State delta) {
    Band decays;
    span_ += delta;
    each<kBandStates>([&](int j) { products_[j] *= decays[j] = power_of_two(delta * rates_[j]); });
    return decays;
  }

  // Takes `states` over a step.
  __device__ void advance(Band& states, State delta, State drive, const Band& b) {
    const Band decays = next(delta);
    each<kBandStates>([&](int j) { states[j] = fma(decays[j], states[j], drive * b[j]); });
  }

  // Once the slice has been walked. A state that forgets within a few slices needs nothing.
  __device__ void mend(Band& carried, const Flags& flags) const {
    if (sizeof(State) > 4 || !flags.is_plain()) return;
    each<kBandStates>([&](int j) {
      const State exponent = span_ * kLn2 * rates_[j];
      const State error = small_exponential_minus_one(exponent) - (products_[j] - 1);
      const bool is_tame = fabs(exponent) < kSmallExponent && fabs(error) < 1e-4f && isfinite(carried[j]);
      if (is_tame) carried[j] = fma(carried[j], error, carried[j]);
    });
  }
};
