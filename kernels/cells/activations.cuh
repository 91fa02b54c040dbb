// Each activation pulls a cotangent back from its own value, so its argument need not be kept.
#pragma once

#include "cells/driver/config.cuh"

struct Identity {
  __device__ static State apply(State z) { return z; }
  __device__ static State pull_back(State, State d_value) { return d_value; }
};

struct Relu {
  __device__ static State apply(State z) { return relu(z); }
  __device__ static State pull_back(State value, State d_value) { return value > 0 ? d_value : 0; }
};

struct Tanh {
  __device__ static State apply(State z) { return tanh(z); }
  __device__ static State pull_back(State value, State d_value) { return (1 - value * value) * d_value; }
};
