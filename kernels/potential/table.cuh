// Spares a large call most of its sums over the components.
//
// Within a short *piece* of the x axis, the potential and all its derivatives are nearly polynomials. So
// the mixture is summed at a few *nodes* of each piece, and elements interpolate. The parameters'
// gradients are the transpose: elements hand their cotangents to the nodes. A piece where this would not
// be accurate is *rough*, and its elements are summed directly.
#pragma once

#include "potential/grid.cuh"
#include "potential/mixture.cuh"

// A function and its derivative, or their cotangents.
struct Both {
  State value;
  State slope;

  __device__ bool is_missing() const { return !kHasTables || isnan(value); }
};

// What a pass needs of each element: f and f', or in a backward pass f' and f''.
__device__ inline Both functions_at(const Mixture& mixture, const Moments& moments, State x) {
  return kIsBackward ? Both{moments.f_prime, moments.f_double_prime} : Both{mixture.f(moments, x), moments.f_prime};
}

// For one piece, a number for each power of t.
struct alignas(16) Polynomials {
  State value[kNodes];
  State slope[kNodes];
};

// A mixture's room holds its grid, and then *sheets* of `Polynomials` for each piece. The first has the
// coefficients, which are NaN in a rough piece. In each of the others, a block of `sum_powers` sums the
// cotangents times the powers of t. So a coarse grid leaves room for more such blocks.
class Table {
  const Call& call_;
  Polynomials* room_;

  struct alignas(16) Word {
    static constexpr int kValues = 16 / sizeof(State);
    State at[kValues];
  };
  static constexpr int kWords = sizeof(Polynomials) / sizeof(Word);
  static constexpr int kSlopesAt = sizeof(Polynomials::value) / sizeof(State);

  // Lanes read the same word of different pieces. Permuting each piece's words spreads those over the cache's banks.
  __device__ Word& word(unsigned piece, int index) const {
    constexpr int kPiecesPerLine = 128 / sizeof(Polynomials);
    return reinterpret_cast<Word*>(room_)[piece * kWords + (index ^ (piece / kPiecesPerLine % kWords))];
  }
  __device__ State& coefficient(int piece, int index) const { return word(piece, index / Word::kValues).at[index % Word::kValues]; }

 public:
  Grid grid{};

  __device__ static Grid& stored_grid(const Call& call, i64 mixture) {
    return *reinterpret_cast<Grid*>(call.tables + mixture * call.table_room);
  }

  __device__ Table(const Call& call, i64 mixture) : Table(call, mixture, kHasTables ? stored_grid(call, mixture) : Grid{}) {}
  __device__ Table(const Call& call, i64 mixture, const Grid& grid)
      : call_(call), room_(call.tables + mixture * call.table_room + 1), grid(grid) {}

  __device__ void set_own_coefficients(int piece, const Both& both) const {
    coefficient(piece, own_power()) = both.value;
    coefficient(piece, kSlopesAt + own_power()) = both.slope;
  }
  __device__ Polynomials* power_sums(int sheet) const { return room_ + (1 + sheet) * grid.pieces(); }
  __device__ int sheets_of_sums() const {
    return grid.pieces() == 0 ? 0 : min(int(call_.table_splits), int(call_.table_room - 1) / grid.pieces() - 1);
  }

  __device__ Both at(State x) const {
    const int piece = grid.piece_of(x);
    if (!kHasTables || piece >= grid.pieces()) return {State(nan("")), 0};
    Polynomials polynomials;
    each<kWords>([&](int index) { reinterpret_cast<Word*>(&polynomials)[index] = word(piece, index); });
    const State t = grid.span(piece).place_of(x);
    return {evaluate(polynomials.value, t), evaluate(polynomials.slope, t)};
  }

  // Those of the lane's node, with which it stands for the piece's elements. The whole warp must call it.
  __device__ Both cotangents_at_node(int piece) const {
    double of_value = 0, of_slope = 0;
    const int sheets = isnan(coefficient(piece, 0)) ? 0 : sheets_of_sums();
#pragma unroll 4
    for (int sheet = 0; sheet < sheets; ++sheet) {
      const Polynomials& sums = power_sums(sheet)[piece];
      of_value += sums.value[own_power()], of_slope += sums.slope[own_power()];
    }
    return {weight_of_node(of_value), weight_of_node(of_slope)};
  }
};
