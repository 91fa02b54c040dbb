// What the engines ask of a cell. A cell sees one channel at one step, and supplies:
//
//   static Gates gates(Step);  the work that need not wait for the previous state
//   static State advance(Gates, State previous);
//   static State output(Step, State previous, State state);  unless that is the state
//   static Gradients pull_back(Step, State previous, State state, Cotangents);
//
// One whose steps compose in closed form also names a `Map` (see maps.cuh), and supplies:
//
//   static void compose(Map&, Gates);
#pragma once

#include "cells/driver/affine_map.cuh"

struct Step {
  State input[kInputs];
  State param[kParams];
  State mask;
  bool is_fresh;  // whether its flag says that it starts from nothing
};

// Of a step's results.
struct Cotangents {
  State state;
  State output;
};

// The cotangents of what a step read. They must be linear in the cotangents given.
struct Gradients {
  State previous;
  State input[kInputs];
  State param[kParams];
};

struct AnyCell {
  __device__ static State output(Step, State /* previous */, State state) { return state; }
};

// A cell whose step is h' = a * h + b needs only `gates` and `pull_back`.
struct AffineCell : AnyCell {
  using Map = AffineMap;

  struct Gates {
    State a, b;
  };

  __device__ static State advance(Gates gates, State previous) { return gates.a * previous + gates.b; }
  __device__ static void compose(Map& map, Gates gates) { map.then(gates.a, gates.b); }
};
