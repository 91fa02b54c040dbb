// Sets every word of an array to one value.

#include "common/numeric.cuh"

#include "generated/arguments.cuh"

extern "C" __global__ void fill(const Arguments arguments) {
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 word = i64(blockIdx.x) * blockDim.x + threadIdx.x; word < arguments.words; word += threads) {
    arguments.start[word] = arguments.value;
  }
}
