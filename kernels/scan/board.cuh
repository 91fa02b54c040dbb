// The scratch memory through which the blocks of one launch talk, when time is split across them.
//
// `fill` sets it to all ones before every launch. That bit pattern is a NaN which nobody
// posts, so each word tells whether it has arrived, and neither flags nor fences are needed.
#pragma once

#include "scan/tiling.cuh"

using BoardWord = Word<sizeof(State)>::Type;
constexpr BoardWord kUnposted = ~BoardWord(0);
// The words before the first mailbox. The very first counts the blocks that have started.
constexpr int kBoardHeader = BOARD_HEADER;

__device__ inline BoardWord* board_of(const Extents& extents) { return static_cast<BoardWord*>(extents.board); }

// Numbers the blocks in the order that they start, which CUDA does not promise of `blockIdx`. So a
// block that waits only for lower numbers waits only for blocks that are running, or done.
__device__ inline unsigned take_ticket(BoardWord* board) {
  __shared__ unsigned ticket;
  if (warp() == 0 && lane() == 0) ticket = atomicAdd(board, BoardWord(1)) + 1;
  __syncthreads();
  return ticket;
}

// One column's `Value` for each tile. A `Value` consists of `State`s.
template <class Value> struct Mailboxes {
  static constexpr int kWords = sizeof(Value) / sizeof(BoardWord);

  volatile BoardWord* start;
  i64 columns;  // neighbouring columns have neighbouring words

  __device__ void post(i64 tile, const Value& value) const {
    BoardWord words[kWords];
    memcpy(words, &value, sizeof value);
    each<kWords>([&](int w) { word(tile, w) = words[w] == kUnposted ? kUnposted >> 1 : words[w]; });
  }

  // Returns whether all of `value` has arrived.
  __device__ bool poll(i64 tile, Value& value) const {
    BoardWord words[kWords];
    each<kWords>([&](int w) { words[w] = word(tile, w); });
    memcpy(&value, words, sizeof value);
    bool arrived = true;
    each<kWords>([&](int w) { arrived &= words[w] != kUnposted; });
    return arrived;
  }

  __device__ volatile BoardWord& word(i64 tile, int index) const { return start[(tile * kWords + index) * columns]; }
};

template <class Condition> __device__ __forceinline__ void wait_until(Condition holds) {
  while (!holds()) __nanosleep(40);
}
