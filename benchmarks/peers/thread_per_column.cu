// The baseline: IndRNN with one thread for each row and channel, on float32 [B, T, D].

#define SIZES long long rows, long long steps, long long channels

__device__ long long thread_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void forward(const float* __restrict__ x, const float* __restrict__ u,
                                   const float* __restrict__ bias, float* __restrict__ h, SIZES) {
  const long long row = thread_index() / channels, channel = thread_index() % channels;
  if (row >= rows) return;
  float state = 0;
  for (long long t = 0, at = row * steps * channels + channel; t < steps; ++t, at += channels) {
    const float z = x[at] + bias[channel] + u[channel] * state;
    h[at] = state = TANH ? tanhf(z) : fmaxf(z, 0);
  }
}

// `shares` is [2, B, D]: each row's part of the gradients of u and bias.
extern "C" __global__ void backward(const float* __restrict__ h, const float* __restrict__ u,
                                    const float* __restrict__ d_h, float* __restrict__ d_x,
                                    float* __restrict__ shares, SIZES) {
  const long long row = thread_index() / channels, channel = thread_index() % channels;
  if (row >= rows) return;
  float d_z = 0, d_u = 0, d_bias = 0;
  for (long long t = steps - 1, at = (row * steps + t) * channels + channel; t >= 0; --t, at -= channels) {
    const float state = h[at];
    d_u += d_z * state;
    d_x[at] = d_z = (d_h[at] + u[channel] * d_z) * (TANH ? 1 - state * state : state > 0);
    d_bias += d_z;
  }
  shares[thread_index()] = d_u;
  shares[rows * channels + thread_index()] = d_bias;
}

extern "C" __global__ void sum_rows(const float* __restrict__ shares, float* __restrict__ sums, SIZES) {
  const long long param = thread_index() / channels, channel = thread_index() % channels;
  if (param >= 2) return;
  float sum = 0;
  for (long long row = 0; row < rows; ++row) sum += shares[(param * rows + row) * channels + channel];
  sums[thread_index()] = sum;
}
