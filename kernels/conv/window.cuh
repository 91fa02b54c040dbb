// A band of the filter, and the values that it slides over.
#pragma once

#include "conv/run.cuh"

__device__ inline void add(Vector& total, const Vector& term) {
  each<kWidth>([&](int c) { total.at[c] += term.at[c]; });
}

__device__ inline void add_product(Vector& total, const Vector& a, const Vector& b) {
  each<kWidth>([&](int c) { total.at[c] = fma(a.at[c], b.at[c], total.at[c]); });
}

__device__ inline Vector widened(const Element& element) {
  Vector values;
  each<kWidth>([&](int c) { values.at[c] = element[c]; });
  return values;
}

// The last `kTaps` values, newest first. In an unrolled slice, sliding only renames registers.
struct Window {
  Vector values[kTaps] = {};

  __device__ void slide(const Vector& newest) {
    each<kTaps - 1>([&](int i) { values[kTaps - 1 - i] = values[kTaps - 2 - i]; });
    values[0] = newest;
  }

  // Drops all that lies outside the step's segment. Dropping selects, so no NaN stays.
  __device__ void trim(int reach) {
    each<kTaps>([&](int age) { values[age] = band_lag() + age < reach ? values[age] : Vector{}; });
  }

  __device__ void clear() {
    // Keeps a rare call behind its branch, where a select for each tap would cost more.
    if (kTaps > 4) asm volatile("");
    *this = {};
  }
};

struct Band {
  Vector taps[kTaps];  // newest first

  __device__ Band(const Operand& w, const Run& run) {
    each<kTaps>([&](int tap) { taps[tap] = has_tap(tap) ? run.parameter(w, band_lag() + tap) : Vector{}; });
  }

  // Sums in `kChains` independent parts.
  template <int kChains> __device__ Vector apply(const Window& window, Vector start) const {
    Vector totals[kChains] = {start};
    each<kTaps>([&](int i) {
      const int tap = kTaps - 1 - i;
      if (has_tap(tap)) add_product(totals[i % kChains], taps[tap], window.values[tap]);
    });
    each<kChains - 1>([&](int chain) { add(totals[0], totals[chain + 1]); });
    return totals[0];
  }
};

template <class Real> __device__ Real silu_slope(Real z) {
  const Real gate = sigmoid(z);
  return gate * (1 + z * (1 - gate));
}
