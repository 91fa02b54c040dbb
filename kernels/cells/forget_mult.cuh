// h' = f * x + (1 - f) * h
#pragma once

#include "cells/driver/cell.cuh"

struct ForgetMult : AffineCell {
  __device__ static Gates gates(Step step) {
    const auto [x, f] = step.input;
    return {1 - f, f * x};
  }

  __device__ static Gradients pull_back(Step step, State previous, State, Cotangents d) {
    const auto [x, f] = step.input;
    const State d_state = d.state + d.output;
    return {(1 - f) * d_state, {f * d_state, (x - previous) * d_state}};
  }
};
