// h' = m * act(x + bias + u * h) + (1 - m) * h
#pragma once

#include "cells/activations.cuh"
#include "cells/driver/cell.cuh"
#include "cells/driver/clamped_map.cuh"

template <class Activation> struct IndRnn : AnyCell {
  struct Gates {
    State u, drive, mask;
  };

  __device__ static Gates gates(Step step) { return {step.param[0], step.input[0] + step.param[1], step.mask}; }

  __device__ static State candidate(Gates gates, State previous) {
    return Activation::apply(gates.drive + gates.u * previous);
  }

  __device__ static State advance(Gates gates, State previous) {
    const State value = candidate(gates, previous);
    return kHasMask ? gates.mask * value + (1 - gates.mask) * previous : value;
  }

  __device__ static Gradients pull_back(Step step, State previous, State state, Cotangents d) {
    const State d_state = d.state + d.output;
    // Under a binary mask the state is the candidate wherever the candidate counts.
    const State value = kMaskKind == MaskKind::Fractional ? candidate(gates(step), previous) : state;
    const State d_z = Activation::pull_back(value, kHasMask ? step.mask * d_state : d_state);
    State d_previous = step.param[0] * d_z;
    if (kHasMask) d_previous += (1 - step.mask) * d_state;
    return {d_previous, {d_z}, {d_z * previous, d_z}};
  }
};

// Each step waits for the last one's activation.
struct LowLatencyTanh : Tanh {
  __device__ static State apply(State z) { return low_latency_tanh(z); }
};

using IndRnnTanh = IndRnn<LowLatencyTanh>;

struct IndRnnRelu : IndRnn<Relu> {
  using Map = ClampedMap;

  __device__ static void compose(Map& map, Gates gates) {
    if (!kHasMask || gates.mask != 0) {
      map.then_rectified(gates.u, gates.drive);
    } else {
      map.line.offset += 0 * gates.drive;  // the state is kept, but a NaN still reaches it
    }
  }
};
