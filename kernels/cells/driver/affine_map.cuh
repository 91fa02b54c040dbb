// The closed form for a run of affine steps. See scan/maps.cuh.
#pragma once

#include "cells/driver/config.cuh"
#include "cells/driver/product.cuh"
#include "scan/maps.cuh"

// h -> slope * h + offset
struct alignas((kCompensates ? 1 : 2) * sizeof(State)) AffineMap {
  Product<State, kCompensates> slope;
  State offset;

  __device__ static AffineMap identity() { return {{1}, -State(0)}; }
  __device__ static AffineMap zero() { return {{0}, 0}; }

  // Follows this map with h -> a * h + b.
  __device__ void then(State a, State b) {
    slope.multiply(a);
    offset = a * offset + b;
  }

  // Follows it with another. A steep stretch taints the whole, even if a shallow one follows.
  __device__ void then(const AffineMap& next) {
    slope.multiply(next.slope);
    offset = is_tame() && next.is_tame() ? next(offset) : State(__int_as_float(0x7fffffff));
  }

  __device__ State operator()(State state) const { return slope.times_plus(state, offset); }

  __device__ State apply(State state, bool& trusted) const {
    const State next = (*this)(state);
    trusted &= is_tame() && isfinite(next);
    return next;
  }

  __device__ bool is_tame() const { return magnitude(slope.value) <= kSteepestSlope; }
};
