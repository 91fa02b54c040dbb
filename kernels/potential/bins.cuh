// What the first kernel finds out about each mixture.
#pragma once

#include "potential/term.cuh"

// A stretch of the x axis, and the components that matter there.
struct alignas(8) Bin {
  unsigned short begin;  // a range of pairs
  unsigned short end;
  unsigned short pivot;
  // Whether `pivot` is of moderate height and serves every x in the bin. If not, it is a place to start.
  unsigned short is_tame;
};

// Eight values of `State`, as rust/cuda/src/potential/mod.rs allows.
struct alignas(8 * sizeof(State)) Summary {
  Shape shape;
  State scale;   // of all lengths
  State origin;  // of the bins
  State bins_per_unit;
  State constant;  // of f
  State largest_weight;
  int heaviest;

  __device__ bool is_empty() const { return largest_weight == 0; }
};
