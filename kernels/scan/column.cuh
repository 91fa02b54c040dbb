// The part of a call that a thread takes.
#pragma once

#include "scan/board.cuh"

// `kWidth` neighbouring channels of one row: what a thread follows through time.
struct Column : Place {
  i64 index;
  int tile = 0;  // this block's part of the steps, if they are split
  i64 stack;     // the row, unless rows are stacked
  bool exists;   // spare threads shadow the last column or row, and write nothing

  __device__ explicit Column(const Extents& extents) {
    unsigned block = blockIdx.x;
    if (kEngine == Engine::Split || kEngine == Engine::Overlapped) {
      const unsigned ticket = kEngine == Engine::Split ? take_ticket(board_of(extents)) : block;
      const unsigned blocks_per_tile = (extents.columns + kColumns - 1) / kColumns;
      tile = ticket / blocks_per_tile;
      block = ticket % blocks_per_tile;
    }
    // The columns of a stack count once.
    index = i64(block) * kColumns + place();
    exists = index < extents.columns;
    index = min(index, extents.columns - 1);
    stack = index / extents.columns_per_row;
    i64 row = stack;
    if (kStacksRows) {
      i64 rows = 1;
      each<kBatchAxes>([&](int axis) { rows *= extents.batch[axis]; });
      row = stack * warps() + warp();
      exists &= row < rows;
      row = min(row, rows - 1);
    }
    move_to(row, index - stack * extents.columns_per_row, extents.batch);
  }
};
