// Interpolation in t from -1 to 1, and its transpose. Each of `kNodes` neighbouring lanes takes a node
// and a power of t.
#pragma once

#include "potential/config.cuh"

constexpr int kNodes = 8;
constexpr int kPiecesPerWarp = kWarpSize / kNodes;

__device__ inline int own_power() { return threadIdx.x % kNodes; }

struct Basis {
  // Chebyshev's, rounded to few bits so that a piece's are exact.
  double nodes[kNodes] = {-0.96875, -0.84375, -0.5625, -0.1875, 0.1875, 0.5625, 0.84375, 0.96875};
  // For each node, the polynomial that is 1 there and 0 at the others.
  double lagrange[kNodes][kNodes] = {};

  constexpr Basis() {
    for (int own = 0; own < kNodes; ++own) {
      double* so_far = lagrange[own];
      so_far[0] = 1;
      for (int other = 0; other < kNodes; ++other) {
        for (int n = kNodes - 1; other != own && n >= 0; --n) {
          so_far[n] = ((n == 0 ? 0 : so_far[n - 1]) - nodes[other] * so_far[n]) / (nodes[own] - nodes[other]);
        }
      }
    }
  }
};
__device__ constexpr Basis kBasis;

// The lane's coefficient of the polynomial that has each lane's value at its node.
__device__ inline State coefficient_through(State value) {
  const auto at = [&](int node) -> double { return __shfl_sync(kAllLanes, value, node, kNodes); };
  // Taking out a constant keeps its rounding out of the other coefficients.
  const double middle = at(kNodes / 2);
  double sum = 0;
  each<kNodes>([&](int node) { sum += kBasis.lagrange[node][own_power()] * (at(node) - middle); });
  return own_power() == 0 ? sum + middle : sum;
}

// Each lane gives a weighted sum of its power of t over some elements. With the weights that they get,
// the nodes sum any polynomial as those elements do.
__device__ inline State weight_of_node(double power_sum) {
  double weight = 0;
  each<kNodes>([&](int n) { weight += kBasis.lagrange[own_power()][n] * __shfl_sync(kAllLanes, power_sum, n, kNodes); });
  return weight;
}

__device__ inline State evaluate(const State (&coefficients)[kNodes], State t) {
  State sum = coefficients[kNodes - 1];
  each<kNodes - 1>([&](int n) { sum = fma(sum, t, coefficients[kNodes - 2 - n]); });
  return sum;
}

__device__ inline State to_own_power(State t) {
  const State square = t * t;
  return (own_power() & 1 ? t : 1) * (own_power() & 2 ? square : 1) * (own_power() & 4 ? square * square : 1);
}
