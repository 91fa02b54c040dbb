// F = sigmoid(f + v_f * c + bias_f);  R = sigmoid(r + v_r * c + bias_r)
// c' = F * c + (1 - F) * z;  output R * act(c') + (1 - R) * skip
#pragma once

#include "cells/activations.cuh"
#include "cells/driver/cell.cuh"

template <class Activation> struct Sru {
  struct Gates {
    State z, f, v_f;  // `f` includes its bias
  };

  __device__ static Gates gates(Step step) { return {step.input[0], step.input[1] + step.param[2], step.param[0]}; }

  // 1 - F, which keeps its digits where memory is long.
  __device__ static State take_gate(Gates gates, State previous) { return sigmoid(-(gates.f + gates.v_f * previous)); }

  __device__ static State reset_gate(Step step, State previous) {
    return sigmoid(step.input[2] + step.param[3] + step.param[1] * previous);
  }

  __device__ static State advance(Gates gates, State previous) {
    const State take = take_gate(gates, previous);
    return (1 - take) * previous + take * gates.z;
  }

  __device__ static State output(Step step, State previous, State state) {
    const State reset = reset_gate(step, previous);
    return reset * Activation::apply(state) + (1 - reset) * step.input[3];
  }

  __device__ static Gradients pull_back(Step step, State previous, State state, Cotangents d) {
    const State take = take_gate(gates(step), previous), reset = reset_gate(step, previous);
    const State value = Activation::apply(state);
    const State d_state = d.state + Activation::pull_back(value, reset * d.output);
    const State d_f = take * (1 - take) * (previous - step.input[0]) * d_state;
    const State d_r = reset * (1 - reset) * (value - step.input[3]) * d.output;
    return {(1 - take) * d_state + step.param[0] * d_f + step.param[1] * d_r,
            {take * d_state, d_f, d_r, (1 - reset) * d.output},
            {d_f * previous, d_r * previous, d_f, d_r}};
  }
};

using SruIdentity = Sru<Identity>;
using SruTanh = Sru<Tanh>;
