// The gradients of a·f + b·f', for cotangents a and b.
//
// A lane first sums over the components for each of its elements, which gives d_x. Then the roles turn:
// a lane takes a component, and sums over those of the warp's elements that the component matters to.
// So neither sum crosses lanes. With r the component's responsibility, u = (x - mean) / sigma² and
// c = b·(u - f') - a, an element adds
//   r·c / weight                                   to d_weight,
//   r·(c·u - b / sigma²)                           to d_mu, and
//   r·(c·(u·(x - mean) - 1) - 2·b·u) / sigma       to d_sigma.

#include "potential/mixture.cuh"
#include "potential/tile.cuh"
#include "sum_rows.cuh"

struct Arguments {
  Call call;
  const Data* d_f;
  const Data* d_f_prime;
  Data* d_x;
  State* shares;  // [3, mixtures, shares of a mixture, K], with one share for each warp. May be null.
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the host lays the arguments out differently");

// An element as the components see it: r·c = value * (offset + gain * slope) / kSlopePerDistance.
struct alignas(16) Element {
  Pivot pivot;
  State offset;
};

struct Items {
  Element elements[kItems];
  State gains[kItems];
  Bin bins[kItems];  // empty for an item that does not exist
};

// One warp's share of the parameters' gradients.
class Share {
  const Mixture& mixture_;
  const Parameters given_;
  State* sums_;  // of d_weight
  i64 gradient_stride_;

  // Sums take a component with this weight over the largest, and `finish` makes up the difference. So
  // a weight's gradient neither underflows with the weight, nor overflows on the way.
  __device__ static State stand_in(State log_weight) { return isinf(log_weight) ? -60 : fmin(log_weight + 40, State(0)); }
  __device__ State log_weight(int k) const {
    return mixture_.component(k).log_height - mixture_.summary.shape.log_unit_height(mixture_.component(k));
  }

 public:
  __device__ Share(const Arguments& arguments, const Assignment& assignment, const Mixture& mixture)
      : mixture_(mixture), given_(arguments.call, mixture.index) {
    constexpr int kWarpsPerMixture = kWarps / kAcross;
    const i64 shares = arguments.call.splits * kWarpsPerMixture;
    const i64 share = i64(assignment.split) * kWarpsPerMixture + warp() / kAcross;
    sums_ = arguments.shares + (mixture.index * shares + share) * kComponents;
    gradient_stride_ = arguments.call.mixtures * shares * kComponents;
  }

  __device__ void clear() const {
    for (int k = lane(); k < kComponents; k += kWarpSize) each<3>([&](int g) { sums_[g * gradient_stride_ + k] = 0; });
  }

  __device__ void add(const Items& items) const {
    __shared__ Element all_elements[kWarps][kWarpSize * kItems];
    __shared__ alignas(16) State all_gains[kWarps][kWarpSize * kItems];
    Element* elements = all_elements[warp()];
    State* gains = all_gains[warp()];
    constexpr int kPairsAtOnce = kWarpSize / 2;
    for (int pair = 0; pair < kPairs; pair += kPairsAtOnce) {
      int count = 0;
      __syncwarp();
      each<kItems>([&](int item) {
        const bool matters = items.bins[item].begin < pair + kPairsAtOnce && items.bins[item].end > pair;
        const unsigned lanes = __ballot_sync(kAllLanes, matters);
        const int slot = count + __popc(lanes & ((1u << lane()) - 1));
        if (matters) elements[slot] = items.elements[item], gains[slot] = items.gains[item];
        count += __popc(lanes);
      });
      __syncwarp();
      const int k = 2 * pair + lane();
      if (count != 0 && k < kComponents) add_to_component(k, elements, gains, count);
    }
  }

  __device__ void finish() const {
    const double limit = exp2(kMaxExponent * 15 / 16.0);
    for (int k = lane(); k < kComponents; k += kWarpSize) {
      State &d_weight = sums_[k], &d_mu = sums_[gradient_stride_ + k], &d_sigma = sums_[2 * gradient_stride_ + k];
      if (mixture_.summary.is_empty()) continue;
      const double taken = stand_in(log_weight(k)), part = exp2(log_weight(k) - taken);
      const double sum = d_weight / double(kSlopePerDistance);
      const double whole = sum * exp2(-taken) / mixture_.summary.largest_weight;
      d_weight = fabs(whole) > limit ? copysign(limit, whole) : whole;
      d_mu = part == 0 ? 0 : part * d_mu * (kScaleTimesSigma / given_.sigma(k));
      d_sigma = part == 0 ? 0 : part * (d_sigma - sum) / given_.sigma(k);
    }
  }

 private:
  __device__ void add_to_component(int k, const Element* elements, const State* gains, int count) const {
    const Shape& shape = mixture_.summary.shape;
    Component component = mixture_.component(k);
    component.mean = given_.mu[k];
    component.log_height = stand_in(log_weight(k)) + shape.log_unit_height(component);
    const State gain_to_b = (kSharedSigma ? 1 : shape.scale(component)) / kSlopePerDistance;

    State before[3], sums[3] = {};
    each<3>([&](int g) { before[g] = sums_[g * gradient_stride_ + k]; });
#pragma unroll 4
    for (int index = 0; index < count; ++index) {
      const Element element = elements[index];
      const Term term = shape.term(component, element.pivot);
      const State value = value_of(term), through_slope = value * gains[index];
      const State through_height = fma(through_slope, term.slope, value * element.offset);
      const State of_mean = fma(through_height, term.distance, -gain_to_b * through_slope);
      sums[0] += through_height;
      sums[1] += of_mean;
      sums[2] = fma(fma(-gain_to_b, through_slope, of_mean), term.distance, sums[2]);
    }
    each<3>([&](int g) { sums_[g * gradient_stride_ + k] = before[g] + sums[g]; });
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    potential_backward(const __grid_constant__ Arguments arguments) {
  __shared__ Stage values, d_f, d_f_prime;
  const Assignment assignment(arguments.call);
  const Mixture mixture(arguments.call, assignment.first_mixture);
  const Share share(arguments, assignment, mixture);
  const bool has_share = arguments.shares && mixture.exists;
  if (has_share) share.clear();

  each_tile(arguments.call, assignment, [&](const Tile& tile) {
    tile.load(arguments.call.x, values);
    tile.load(arguments.d_f, d_f);
    tile.load(arguments.d_f_prime, d_f_prime);
    __syncthreads();
    Items items{};
    each<kItems>([&](int item) {
      const State x = tile.own(values, item), a = tile.own(d_f, item), b = tile.own(d_f_prime, item);
      tile.own(values, item) = 0;
      if (!mixture.exists || !tile.has(item) || mixture.summary.is_empty()) return;
      const Moments moments = mixture.moments(x);
      // Selects, because f'' can overflow where f' does not.
      tile.own(values, item) = a * mixture.f_prime(moments) + (arguments.d_f_prime ? b * mixture.f_double_prime(moments) : 0);
      const State unit = kSlopePerDistance / moments.total;
      const State gain = b * kSlopePerDistance * mixture.summary.shape.slope_unit() * unit;
      items.elements[item] = {moments.pivot, -fma(gain, moments.mean_slope, a * unit)};
      items.gains[item] = gain;
      items.bins[item] = moments.bin;
    });
    __syncthreads();
    tile.store(values, arguments.d_x);
    if (has_share) share.add(items);
  });
  if (has_share) share.finish();
}
