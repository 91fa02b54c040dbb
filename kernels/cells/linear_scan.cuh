// h' = a * h + b
#pragma once

#include "cells/driver/cell.cuh"

// With `kConstant`, `a` is a parameter and `b` is the only input.
template <bool kConstant> struct Linear : AffineCell {
  __device__ static Gates gates(Step step) {
    return {kConstant ? step.param[0] : step.input[0], step.input[kInputs - 1]};
  }

  __device__ static Gradients pull_back(Step step, State previous, State, Cotangents d) {
    const State d_state = d.state + d.output;
    Gradients gradients{gates(step).a * d_state};
    (kConstant ? gradients.param[0] : gradients.input[0]) = d_state * previous;
    gradients.input[kInputs - 1] = d_state;
    return gradients;
  }
};

using LinearScan = Linear<false>;
using ConstantScan = Linear<true>;
