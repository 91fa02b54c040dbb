// Functions of one number. In float, they use the special-function unit with no slow path.
#pragma once

// Unlike `fmax` and `fmin`, these two keep a NaN.
template <class Real> __device__ Real relu(Real z) { return z < 0 ? Real(0) : z; }
template <class Real> __device__ Real at_most(Real z, Real limit) { return z > limit ? limit : z; }

#if __CUDA_ARCH__ >= 800
__device__ inline float at_most(float z, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(z) : "f"(limit));
  return z;
}

__device__ inline float relu(float z) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(z));
  return z;
}
#endif

// These three are within 2 ulps. The first two flush subnormals to 0.
__device__ inline float power_of_two(float z) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(z));
  return z;
}

__device__ inline float reciprocal(float z) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(z));
  return z;
}

__device__ inline float square_root(float z) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(z));
  return z;
}

__device__ inline double power_of_two(double z) { return exp2(z); }
__device__ inline double reciprocal(double z) { return 1 / z; }
__device__ inline double square_root(double z) { return sqrt(z); }

// The relative error is near 1e-7 * max(1, |z|).
__device__ inline float exponential(float z) { return power_of_two(z * 1.442695041f); }
__device__ inline double exponential(double z) { return exp(z); }

__device__ inline double exponential_minus_one(double z) { return expm1(z); }

constexpr float kSmallExponent = 0.25f;

__device__ inline float small_exponential_minus_one(float z) {
  return z * fmaf(z, fmaf(z, fmaf(z, fmaf(z, fmaf(z, 1 / 720.f, 1 / 120.f), 1 / 24.f), 1 / 6.f), 1 / 2.f), 1);
}

__device__ inline float exponential_minus_one(float z) {
  const float series = small_exponential_minus_one(z);
  return fabs(z) < kSmallExponent ? series : exponential(z) - 1;
}

template <class Real> __device__ Real sigmoid(Real z) { return reciprocal(1 + exponential(-z)); }

__device__ inline double softplus(double z) { return relu(z) + log1p(exp(-fabs(z))); }

__device__ inline float softplus(float z) {
  // A minimax fit of log(1 + e) on [0, 1], with a relative error of 3e-8.
  const float e = exponential(-fabs(z));
  const float high = fmaf(e, fmaf(e, fmaf(e, 0.0053648185f, -0.03006577f), 0.0792045f), -0.13753799f);
  const float low = fmaf(e, fmaf(e, fmaf(e, fmaf(e, high, 0.19153653f), -0.24857163f), 0.33321324f), -0.49999648f);
  return fmaf(e, fmaf(e, low, 1), relu(z));
}

// Only one operation follows the reciprocal, where `tanhf` has four. It takes more registers.
__device__ inline float low_latency_tanh(float z) {
  const float s = z * z, sign = copysignf(1, z);
  // A minimax fit below 0.6, where 1 - 2 / (1 + exp(2|z|)) would cancel.
  const float series = fmaf(s, fmaf(s, fmaf(s, fmaf(s, -0.0058951597f, 0.020795973f), -0.05378383f), 0.13331924f), -0.333333f);
  const bool is_small = fabs(z) < 0.6f;
  const float shortfall = reciprocal(fmaf(0.5f, power_of_two(fabs(z) * 2.885390082f), 0.5f));
  return fmaf(is_small ? -0.f : -sign, shortfall, is_small ? z * fmaf(s, series, 1) : sign);
}
