// Sums the elements' cotangents, times each power of t, over each piece.
//
// Adding element by element would need atomics, whose order varies. So a tile is sorted by piece, and cut
// into equal *stretches*, however its elements are spread. `kNodes` lanes walk each, one for each power.
#pragma once

#include "potential/sort.cuh"
#include "potential/table.cuh"
#include "potential/tile.cuh"

constexpr int kStretches = kThreads / kNodes;
constexpr int kStretch = kTilePositions / kStretches;

// A key is a piece, and then a position in the tile.
constexpr int kPositionBits = 11;
static_assert(kAcross == 1 && kTilePositions <= 1 << kPositionBits);
__device__ inline int piece_in(unsigned key) { return key >> kPositionBits; }
__device__ inline int position_in(unsigned key) { return key % (1 << kPositionBits); }

struct Sheet {
  Polynomials* sums;
  int pieces;

  __device__ State& own_value(unsigned piece) const { return sums[piece].value[own_power()]; }
  __device__ State& own_slope(unsigned piece) const { return sums[piece].slope[own_power()]; }

  __device__ void clear() const {
    for (int piece = threadIdx.x / kNodes; piece < pieces; piece += kStretches) own_value(piece) = own_slope(piece) = 0;
  }

  // A barrier must lie between any two additions to one piece, which fixes their order. They are atomic
  // only so that the thread need not wait for a load.
  __device__ void add(int piece, const Both& both) const {
    if (piece >= pieces) return;
    atomicAdd(&own_value(piece), both.value);
    atomicAdd(&own_slope(piece), both.slope);
  }
};

struct SortedTile {
  Stage t, d_f, d_f_prime;
  alignas(16) Keys keys;
  // The sums of each stretch's first piece, which may have begun in an earlier one.
  Both heads[kStretches][kNodes];

  __device__ void load(const Arguments& arguments, const Tile& tile, const Grid& grid, State scale) {
    tile.load({{arguments.call.x, t}, {arguments.d_f, d_f}, {arguments.d_f_prime, d_f_prime}});
    unsigned own[kItems];
    each<kItems>([&](int item) {
      const State x = tile.own(t, item) * scale;
      const int piece = tile.has(item) ? grid.piece_of(x) : grid.pieces();
      if (piece < grid.pieces()) tile.own(t, item) = grid.span(piece).place_of(x);
      tile.own(d_f_prime, item) *= scale;
      own[item] = piece << kPositionBits | Tile::own_position(item);
    });
#pragma unroll 1
    for (int bit = 0; grid.pieces() >> bit != 0; bit += kDigitBits) sort_by_digit(kPositionBits + bit, own, keys);
  }

  __device__ void add_to(const Sheet& sheet) {
    const int stretch = threadIdx.x / kNodes;
    // From the end, so that what is left over is the head.
    using FourKeys = Pack<unsigned, 4>;
    const FourKeys* own = reinterpret_cast<const FourKeys*>(keys + stretch * kStretch);
    int piece = piece_in(keys[(stretch + 1) * kStretch - 1]);
    Both sums{};
#pragma unroll 2
    for (int index = kStretch / 4 - 1; index >= 0; --index) {
      const FourKeys four = own[index];
      each<4>([&](int back) {
        const unsigned key = four[3 - back];
        if (piece_in(key) != piece) sheet.add(piece, sums), sums = {}, piece = piece_in(key);
        const int position = position_in(key);
        const State power = to_own_power(t[0][position]);
        sums = {fma(d_f[0][position], power, sums.value), fma(d_f_prime[0][position], power, sums.slope)};
      });
    }
    heads[stretch][own_power()] = sums;
    __syncthreads();

    const auto starts_alike = [&](int other) { return piece_in(keys[other * kStretch]) == piece; };
    if (stretch > 0 && starts_alike(stretch - 1)) return;
    for (int later = stretch + 1; later < kStretches && starts_alike(later); ++later) {
      sums.value += heads[later][own_power()].value, sums.slope += heads[later][own_power()].slope;
    }
    sheet.add(piece, sums);
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks) sum_powers(const __grid_constant__ Arguments arguments) {
  __shared__ SortedTile sorted;
  Assignment assignment(arguments.call, arguments.call.table_splits);
  const Table table(arguments.call, assignment.first_mixture);
  assignment.splits = table.sheets_of_sums();
  if (assignment.split >= assignment.splits) return;

  const State scale = arguments.call.summaries[assignment.first_mixture].scale;
  const Sheet sheet{table.power_sums(assignment.split), table.grid.pieces()};
  sheet.clear();
  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    sorted.load(arguments, tile, table.grid, scale);
    sorted.add_to(sheet);
  });
}
