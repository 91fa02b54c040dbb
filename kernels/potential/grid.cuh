// Cuts the x axis into pieces: equal ones among the means, and ever wider ones in the two *tails*.
//
// Widths are powers of two, so an element's place in its piece is exact.
#pragma once

#include "potential/polynomial.cuh"

// A tail's pieces double in width after every `kPerOctave`, as floats of `kTailBits` bits do.
constexpr int kTailBits = 4;
constexpr int kPerOctave = 1 << kTailBits;
constexpr int kTail = TAIL;

struct Span {
  State centre;
  State half;
  State per_half;

  __device__ State place_of(State x) const { return (x - centre) * per_half; }
  __device__ State own_node() const { return fma(half, State(kBasis.nodes[own_power()]), centre); }
};

struct Grid {
  State start;  // of the equal pieces
  State width;
  State per_width;
  int equal;  // a multiple of `kPiecesPerWarp`, or 0 if there is no grid

  __device__ int pieces() const { return equal == 0 ? 0 : equal + 2 * kTail; }

  // `pieces()` if it has none, or more if there is no grid. Rounding may pick a neighbour of an x that is all but on their border.
  // All kernels pick the same, however the compiler fuses, since lengths are only multiplied by powers of two.
  __device__ int piece_of(State x) const {
    const float place = (x - start) * per_width;
    if (place >= 0 && place < equal) return kTail + int(place);
    const unsigned outward = leading_bits((place < 0 ? -place : place - equal) + kPerOctave) - leading_bits(kPerOctave);
    return outward >= kTail ? pieces() : place < 0 ? kTail - 1 - outward : kTail + equal + outward;
  }

  __device__ Span span(int piece) const {
    const int inner = piece - kTail;
    if (inner >= 0 && inner < equal) return {fma(inner + State(0.5), width, start), width / 2, 2 * per_width};
    const int outward = inner < 0 ? -1 - inner : inner - equal, octave = outward / kPerOctave;
    const State widths = 1 << octave, beyond = fma(kPerOctave + outward % kPerOctave + State(0.5), widths, State(-kPerOctave));
    const State per_widths = State(kWidest >> octave) / kWidest;
    return {fma(inner < 0 ? -beyond : equal + beyond, width, start), widths * width / 2, 2 * per_widths * per_width};
  }

 private:
  static constexpr int kWidest = 1 << kTail / kPerOctave;

  __device__ static unsigned leading_bits(float value) { return __float_as_uint(value) >> (23 - kTailBits); }
};
