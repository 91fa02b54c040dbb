// The closed form for a run of a cell program's steps. See maps.cuh and rust/ir/src/composition.rs.
#pragma once

#include "scan/maps.cuh"
#include "scan/slope.cuh"
#include "scan/sweep.cuh"

// A clamped step is monotone. So a run of them is a line, clamped between the images of the two
// extreme states, whatever the slopes' signs.
template <bool kHasEnds> struct Ends {};
template <> struct Ends<true> {
  Carry ends[2];
};

// carry -> slopes * carry + offset
struct MatrixMap : Ends<kClamps> {
  Slope slopes[kCarried][kCarried];
  Carry offset;

  __device__ static MatrixMap identity() {
    MatrixMap map{};
    each<kCarried>([&](int i) { map.slopes[i][i] = 1; });
    map.each_end([](auto& end, int side) { end = side ? largest(end) : -largest(end); });
    return map;
  }

  // Follows this map with a step, whose own carry is not read.
  __device__ void then(Step step) {
    multiply(slopes_of(step).at);
    carry_of(step) = offset;
    offset = lines_of(step);
    each_end([&](auto& end, int) {
      field<0>(carry_of(step)) = end;
      end = images_of(step)[Index<0>()];
    });
  }

  // Follows it with another. A steep stretch taints the whole, even if a shallow one follows.
  __device__ void then(const MatrixMap& next) {
    const bool are_tame = is_tame() && next.is_tame();
    multiply(next.slopes);
    offset = next.line(offset);
    if (!are_tame) field<0>(offset) = nan("");
    each_end([&](auto& end, int) {
      Carry own;
      // An infinite end times a slope of 0 would be NaN.
      field<0>(own) = op::max(op::min(end, largest(end)), -largest(end));
      end = next.clamped(next.line(own))[Index<0>()];
    });
  }

  __device__ Carry apply(Carry carry, bool& trusted) const {
    const Carry unclamped = line(carry), next = clamped(unclamped);
    trusted &= is_tame();
    each_index<kCarried>([&](auto i) { trusted &= isfinite(unclamped[i]) && isfinite(next[i]); });
    return next;
  }

 private:
  __device__ static constexpr bool reaches(int to, int from) { return kReach >> (to * kCarried + from) & 1; }
  __device__ static float largest(float) { return 3.4028234663852886e38f; }
  __device__ static double largest(double) { return 1.7976931348623157e308; }

  template <class Body, class Self = MatrixMap> __device__ void each_end(Body body) {
    if constexpr (kClamps) each<2>([&](int side) { body(field<0>(static_cast<Self*>(this)->ends[side]), side); });
  }

  template <class Self = MatrixMap> __device__ Carry clamped(Carry carry) const {
    if constexpr (kClamps) {
      const auto first = field<0>(static_cast<const Self*>(this)->ends[0]), second = field<0>(static_cast<const Self*>(this)->ends[1]);
      field<0>(carry) = op::min(op::max(field<0>(carry), op::min(first, second)), op::max(first, second));
    }
    return carry;
  }

  __device__ Carry line(const Carry& carry) const {
    Carry next{};
    each_index<kCarried>([&](auto to) {
      Slope sum = offset[to];
      each_index<kCarried>([&](auto from) {
        if (reaches(to.value, from.value)) sum = fma(slopes[to.value][from.value], Slope(carry[from]), sum);
      });
      next[to] = State(sum);
    });
    return next;
  }

  template <class Real> __device__ void multiply(const Real (&later)[kCarried][kCarried]) {
    each<kCarried>([&](int from) {
      Slope column[kCarried];
      each<kCarried>([&](int to) {
        column[to] = reaches(to, from) ? later[to][from] * slopes[from][from] : Slope(0);
        each<kCarried>([&](int via) {
          if (via != from && reaches(to, via) && reaches(via, from)) column[to] = fma(Slope(later[to][via]), slopes[via][from], column[to]);
        });
      });
      each<kCarried>([&](int to) { slopes[to][from] = column[to]; });
    });
  }

  __device__ bool is_tame() const {
    bool is_tame = true;
    each<kCarried * kCarried>([&](int at) { is_tame &= fabs(slopes[at / kCarried][at % kCarried]) <= kSteepestSlope; });
    return is_tame;
  }
};

// Lets the engines compose a pass's slices.
template <class Pass> struct Composed : Pass {
  using Pass::Pass;
  using Map = MatrixMap;

  __device__ Maps<Map> summarise(const typename Pass::Slice& slice) const {
    auto maps = Maps<Map>::identity();
    on_path<true>(slice, [&](auto is_plain) {
      each<kSteps>([&](int turn) {
        const int step = BACKWARD ? kSteps - 1 - turn : turn;
        if (!is_plain.value && step >= slice.count) return;
        each<kWidth>([&](int c) { maps.at[c].then(this->view(slice, step, c, is_plain.value)); });
      });
    });
    return maps;
  }
};
