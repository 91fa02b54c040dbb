// F = m * sigmoid(f);  c' = F * tanh(z) + (1 - F) * c;  output sigmoid(o) * c', or c'
#pragma once

#include "cells/driver/cell.cuh"

template <bool kOutputGate> struct Qrnn : AffineCell {
  struct Terms {
    State z, f, forget, o;
  };

  __device__ static Terms terms(Step step) {
    const State f = sigmoid(step.input[1]);
    return {tanh(step.input[0]), f, kHasMask ? step.mask * f : f, kOutputGate ? sigmoid(step.input[kInputs - 1]) : 1};
  }

  __device__ static Gates gates(Step step) {
    const Terms term = terms(step);
    return {1 - term.forget, term.forget * term.z};
  }

  __device__ static State output(Step step, State, State state) { return terms(step).o * state; }

  __device__ static Gradients pull_back(Step step, State previous, State state, Cotangents d) {
    const auto [z, f, forget, o] = terms(step);
    const State d_state = d.state + o * d.output;
    Gradients gradients{(1 - forget) * d_state};
    gradients.input[0] = forget * (1 - z * z) * d_state;
    gradients.input[1] = forget * (1 - f) * (z - previous) * d_state;
    if (kOutputGate) gradients.input[kInputs - 1] = o * (1 - o) * state * d.output;
    return gradients;
  }
};

using QrnnFoPool = Qrnn<true>;
using QrnnFPool = Qrnn<false>;
