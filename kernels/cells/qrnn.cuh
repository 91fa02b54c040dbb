// F = m * sigmoid(f);  c' = F * tanh(z) + (1 - F) * c;  output sigmoid(o) * c', or c'
#pragma once

#include "scan/cell.cuh"
#include "scan/maps.cuh"

template <bool kOutputGate> struct Qrnn {
  using Map = AffineMap;

  struct Gates {
    State z, f, forget, o;

    __device__ explicit Gates(Step step)
        : z(tanh(step.input[0])),
          f(sigmoid(step.input[1])),
          forget(kHasMask ? step.mask * f : f),
          o(kOutputGate ? sigmoid(step.input[kInputs - 1]) : 1) {}
  };

  __device__ static Advanced advance(Step step, State previous) {
    const Gates gates(step);
    const State state = (1 - gates.forget) * previous + gates.forget * gates.z;
    return {state, gates.o * state};
  }

  __device__ static void compose(Map& map, Step step) {
    const Gates gates(step);
    map.then(1 - gates.forget, gates.forget * gates.z);
  }

  __device__ static Gradients pull_back(Step step, State previous, State state, Advanced d) {
    const auto [z, f, forget, o] = Gates(step);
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
