// h' = f * x + (1 - f) * h
#pragma once

#include "scan/cell.cuh"
#include "scan/maps.cuh"

struct ForgetMult {
  using Map = AffineMap;

  __device__ static Advanced advance(Step step, State previous) {
    const auto [x, f] = step.input;
    const State state = (1 - f) * previous + f * x;
    return {state, state};
  }

  __device__ static void compose(Map& map, Step step) {
    const auto [x, f] = step.input;
    map.then(1 - f, f * x);
  }

  __device__ static Gradients pull_back(Step step, State previous, State, Advanced d) {
    const auto [x, f] = step.input;
    const State d_state = d.state + d.output;
    return {(1 - f) * d_state, {f * d_state, (x - previous) * d_state}};
  }
};
