// The parameters' gradients.
//
// A lane takes a component, and sums over those of its warp's elements that the component matters to, so
// no sum crosses lanes. With cotangents a and b of f and f', the component's responsibility r and slope u,
// and c = b·(u - f') - a, an element adds
//   r·c / weight                                   to d_weight,
//   r·(c·u - b / sigma²)                           to d_mu, and
//   r·(c·(u²·sigma² - 1) - 2·b·u) / sigma          to d_sigma.
#pragma once

#include "potential/mixture.cuh"
#include "potential/tile.cuh"

// An element as the components see it: r·c = value * (offset + gain * excess).
struct Element {
  Pivot pivot;
  State offset;
  State gain;
};

// What a lane holds of a tile.
struct Items {
  Element elements[kHeldItems];
  Bin bins[kHeldItems];  // empty for an item that was not put

  __device__ void put(int item, const Shape& shape, const Moments& moments, State a, State b) {
    const State unit = 1 / moments.total, gain = b * shape.excess_unit() * unit;
    elements[item] = {moments.pivot, -fma(gain, moments.mean_excess, a * unit), gain};
    bins[item] = moments.bin;
  }

  __device__ bool is_empty() const {
    bool is_empty = true;
    each<kHeldItems>([&](int item) { is_empty &= bins[item].end == 0; });
    return is_empty;
  }
};

// Sums take a component with this weight over the largest, and `finish_gradients` makes up the
// difference. So a weight's gradient neither underflows with the weight, nor overflows on the way.
struct StandIn {
  State log_weight;
  State log_taken;

  __device__ StandIn(const Component& component, const Shape& shape)
      : log_weight(component.log_height - shape.log_unit_height(component)),
        log_taken(isinf(log_weight) ? -60 : fmin(log_weight + 40, State(0))) {}
};

// A warp's list of elements. Each field has its own array, so that one load serves several elements.
struct ElementList {
  static constexpr int kFields = sizeof(Element) / sizeof(State);
  alignas(16) State fields[kFields][kWarpSize * kHeldItems];

  __device__ void put(int slot, const Element& element) {
    each<kFields>([&](int field) { fields[field][slot] = reinterpret_cast<const State*>(&element)[field]; });
  }

  __device__ Element operator[](int slot) const {
    Element element;
    each<kFields>([&](int field) { reinterpret_cast<State*>(&element)[field] = fields[field][slot]; });
    return element;
  }
};

// One warp's share, in an array of `[3, mixtures, shares of a mixture, K]`.
class Share {
  static constexpr int kWarpsPerMixture = kWarps / kAcross;
  const Mixture& mixture_;
  State* sums_;
  i64 gradient_stride_;

 public:
  const int index, count;  // among its mixture's

  __device__ Share(const Call& call, State* shares, const Assignment& assignment, const Mixture& mixture)
      : mixture_(mixture),
        index(assignment.split * kWarpsPerMixture + warp() / kAcross),
        count(assignment.splits * kWarpsPerMixture) {
    sums_ = shares + (mixture.index * count + index) * kComponents;
    gradient_stride_ = call.mixtures * count * kComponents;
  }

  __device__ void clear() const {
    for (int k = lane(); k < kComponents; k += kWarpSize) each<3>([&](int g) { sums_[g * gradient_stride_ + k] = 0; });
  }

  __device__ void add(const Items& items) const {
    if (kHasTables && __all_sync(kAllLanes, items.is_empty())) return;
    __shared__ ElementList lists[kWarps];
    ElementList& list = lists[warp()];
    constexpr int kPairsAtOnce = kWarpSize / 2;
#pragma unroll 1
    for (int pair = 0; pair < kPairs; pair += kPairsAtOnce) {
      int listed = 0;
      bool is_tame = true;
      __syncwarp();
      each<kHeldItems>([&](int item) {
        const Bin& bin = items.bins[item];
        const bool matters = bin.begin < pair + kPairsAtOnce && bin.end > pair;
        const unsigned lanes = __ballot_sync(kAllLanes, matters);
        if (matters) list.put(listed + __popc(lanes & lanes_before()), items.elements[item]);
        listed += __popc(lanes);
        is_tame &= !matters || bin.is_tame;
      });
      if (listed == 0) continue;
      __syncwarp();

      const int k = min(2 * pair + lane(), kComponents - 1);
      const Component component = mixture_.reweighted(k, StandIn(mixture_.component(k), mixture_.summary.shape).log_taken);
      is_tame = __all_sync(kAllLanes, is_tame);
      if (k != 2 * pair + lane()) continue;
      is_tame ? add_to<true>(k, component, list, listed) : add_to<false>(k, component, list, listed);
    }
  }

 private:
  template <bool kIsTame> __device__ void add_to(int k, const Component& component, const ElementList& list, int listed) const {
    const Shape& shape = mixture_.summary.shape;
    const State precision = shape.precision(component), gain_to_b = kSharedSigma ? 1 : precision;
    State before[3], of_height = 0, of_mean = 0, of_sigma = 0;
    each<3>([&](int g) { before[g] = sums_[g * gradient_stride_ + k]; });
#pragma unroll(kIsTame ? 8 : 1)
    for (int slot = 0; slot < listed; ++slot) {
      const Element element = list[slot];
      const Term term = shape.term(component, element.pivot);
      const State value = value_of<kIsTame>(term, element.pivot), through_slope = value * element.gain;
      const State through_height = fma(through_slope, term.excess, value * element.offset);
      const State through_mean = fma(through_height, term.slope, -gain_to_b * through_slope);
      of_height += through_height;
      of_mean += through_mean;
      of_sigma = fma(fma(-gain_to_b, through_slope, through_mean), term.slope, of_sigma);
    }
    const State sums[3] = {of_height, of_mean, of_sigma / precision - of_height};
    each<3>([&](int g) { sums_[g * gradient_stride_ + k] = before[g] + sums[g]; });
  }
};

// Turns the sums of all shares into gradients, in place. Any of the three may be null.
__device__ inline void finish(const Call& call, State* d_weight, State* d_mu, State* d_sigma) {
  const i64 index = i64(blockIdx.x) * kThreads + threadIdx.x, mixture = index / kComponents;
  if (mixture >= call.mixtures || call.summaries[mixture].is_empty()) return;
  const Summary summary = call.summaries[mixture];
  const int k = index - mixture * kComponents;
  const StandIn stand_in(call.components[mixture * kPairs + k / 2].at[k % 2], summary.shape);
  const double taken = stand_in.log_taken, part = exp2(stand_in.log_weight - taken);
  if (d_weight) {
    // A vanishing weight's overflow gives a finite value with room for further sums. A weightless
    // component's terms can overflow both ways, and then the sign is lost.
    const State whole = d_weight[index] * exp2(-taken) / summary.largest_weight;
    const bool overflowed = isinf(whole) || (isnan(whole) && isinf(stand_in.log_weight));
    constexpr State kLogLarge = kMaxExponent * 25 / 32;
    const bool saturates = overflowed && stand_in.log_weight < -kLogLarge;
    d_weight[index] = !saturates ? whole : whole < 0 ? -exp2(kLogLarge) : exp2(kLogLarge);
  }
  if (d_mu) d_mu[index] = part == 0 ? 0 : part * d_mu[index] * summary.scale;
  if (d_sigma) d_sigma[index] = part == 0 ? 0 : part * d_sigma[index] / call.sigma[kSharedSigma ? mixture : index];
}
