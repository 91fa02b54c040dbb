// Marks every word of the board as not yet posted. See board.cuh.

#include "common/numeric.cuh"

#include "generated/arguments.cuh"

extern "C" __global__ void clear_board(const Arguments arguments) {
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 word = i64(blockIdx.x) * blockDim.x + threadIdx.x; word < arguments.words; word += threads) {
    arguments.board[word] = ~0u;
  }
}
