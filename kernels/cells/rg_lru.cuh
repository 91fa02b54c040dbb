// a = exp(-rate * sigmoid(r));  h' = a * h + sqrt(1 - a * a) * sigmoid(i) * x
// A fresh step has 1 in place of the square root.
#pragma once

#include "cells/driver/cell.cuh"

struct RgLru : AffineCell {
  static constexpr State kSteepestRoot = 1000;  // caps the square root's derivative

  struct Terms {
    State r, i, a, scale;
  };

  __device__ static Terms terms(Step step) {
    const State r = sigmoid(step.input[1]);
    const auto [a, a_minus_one] = exp_and_expm1(-step.param[0] * r);
    return {r, sigmoid(step.input[2]), a, step.is_fresh ? 1 : square_root(-a_minus_one * (1 + a))};
  }

  __device__ static Gates gates(Step step) {
    const Terms term = terms(step);
    return {term.a, term.scale * term.i * step.input[0]};
  }

  __device__ static Gradients pull_back(Step step, State previous, State, Cotangents d) {
    const auto [r, i, a, scale] = terms(step);
    const State x = step.input[0], d_state = d.state + d.output, d_x = scale * i * d_state;
    const State through_scale = step.is_fresh ? 0 : a * i * x * reciprocal(fmax(scale, 1 / (2 * kSteepestRoot)));
    const State d_rate = r * a * (through_scale - previous) * d_state;
    return {a * d_state, {d_x, step.param[0] * (1 - r) * d_rate, (1 - i) * x * d_x}, {d_rate}};
  }
};
