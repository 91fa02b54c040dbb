// h' = sigmoid(g) * z + (1 - sigmoid(g)) * h
#pragma once

#include "cells/driver/cell.cuh"

// With `kPositive`, z first becomes z + 0.5, or sigmoid(z) below 0.
template <bool kPositive> struct MinimalGru : AffineCell {
  struct Terms {
    State value, slope, take;  // `slope` is the derivative of `value` in z
  };

  __device__ static Terms terms(Step step) {
    const auto [z, g] = step.input;
    if (!kPositive) return {z, 1, sigmoid(g)};
    const State low = sigmoid(z);
    return {z >= 0 ? z + State(0.5) : low, z >= 0 ? 1 : low * (1 - low), sigmoid(g)};
  }

  __device__ static Gates gates(Step step) {
    const Terms term = terms(step);
    return {1 - term.take, term.take * term.value};
  }

  __device__ static Gradients pull_back(Step step, State previous, State, Cotangents d) {
    const auto [value, slope, take] = terms(step);
    const State d_state = d.state + d.output;
    return {(1 - take) * d_state, {take * slope * d_state, take * (1 - take) * (value - previous) * d_state}};
  }
};

using MinGru = MinimalGru<false>;
using MinGruPositive = MinimalGru<true>;
