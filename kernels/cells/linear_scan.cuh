// h' = a * h + b
#pragma once

#include "scan/cell.cuh"
#include "scan/maps.cuh"

// With `kConstant`, `a` is a parameter and `b` is the only input.
template <bool kConstant> struct Linear {
  using Map = AffineMap;

  __device__ static State a(Step step) { return kConstant ? step.param[0] : step.input[0]; }
  __device__ static State b(Step step) { return step.input[kInputs - 1]; }

  __device__ static Advanced advance(Step step, State previous) {
    const State state = a(step) * previous + b(step);
    return {state, state};
  }

  __device__ static void compose(Map& map, Step step) { map.then(a(step), b(step)); }

  __device__ static Gradients pull_back(Step step, State previous, State, Advanced d) {
    const State d_state = d.state + d.output;
    Gradients gradients{a(step) * d_state};
    (kConstant ? gradients.param[0] : gradients.input[0]) = d_state * previous;
    gradients.input[kInputs - 1] = d_state;
    return gradients;
  }
};

using LinearScan = Linear<false>;
using ConstantScan = Linear<true>;
