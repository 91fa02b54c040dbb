// The backward pass of a depthwise convolution. One window over the pre-activation's cotangent g
// serves both gradients: d_x[t] = sum of w[lag] * g[t + lag], and d_w[lag] += x[t] * g[t + lag].

#include "conv/heads.cuh"
#include "conv/reach.cuh"
#include "conv/walk.cuh"
#include "conv/window.cuh"

static_assert(!kRecomputes || kBands == 1, "SiLU needs the whole filter in one thread");

// A thread's part of the parameters' gradients.
struct Subtotals {
  Vector d_taps[kTaps] = {};
  Vector d_bias = {};
};

struct BackwardPass {
  // To recompute a step's pre-activation, x has to run a whole filter ahead.
  static constexpr int kInputLead = kRecomputes ? kTaps - 1 : 0;
  static constexpr int kCotangentLead = kTaps - 1;
  static constexpr int kLead = kCotangentLead + kInputLead;

  struct Slice {
    Element x[kSteps];
    Element d_output[kSteps];
    Element slopes[kSteps];
    Reach last_reach;
    int last_input_reach;

    __device__ bool is_plain() const {
      return last_reach.steps() > kSteps && !last_reach.is_near_head() && (!kRecomputes || last_input_reach >= kFilter);
    }
  };

  const Run& run;
  Subtotals& subtotals;
  const Band filter;
  const Vector bias;
  const Track x, carry, d_output, slopes, d_x, d_carry;
  const ReachTrack reach, input_reach;
  const Heads heads;
  const Operand& d_starts;
  Window window;  // of g
  Window inputs;  // the step's own is the oldest

  __device__ BackwardPass(const Arguments& arguments, const Run& run, Subtotals& subtotals)
      : run(run),
        subtotals(subtotals),
        filter(arguments.filter.w, run),
        bias(run.parameter(arguments.filter.bias, 0)),
        x(run.past_carry(arguments.filter.x, -kInputLead, 2 * kInputLead)),
        carry(run.carry(arguments.filter.initial_carry, -kInputLead, 2 * kInputLead)),
        d_output(run.past_carry(arguments.d_output, band_lag(), kCotangentLead)),
        slopes(run.past_carry(arguments.slopes, band_lag(), kCotangentLead)),
        d_x(run.whole_row(arguments.d_x)),
        d_carry(run.carry(arguments.d_initial_carry)),
        reach(arguments.filter.extents, run),
        input_reach(arguments.filter.extents, run, true),
        heads{arguments.filter, run},
        d_starts(arguments.d_starts) {}

  __device__ Slice load(int first) const {
    Slice slice;
    slice.last_reach = reach.at(first + kSteps - 1);
    d_output.load(slice.d_output, first);
    if (kHasSlopes) slopes.load(slice.slopes, first);
    if (kRecomputes) slice.last_input_reach = input_reach[first + kSteps - 1];
    if (kRecomputes || kWantsFilterGradient) x.load(slice.x, first, carry);
    return slice;
  }

  __device__ Vector newest(const Slice& slice, int s, int step, bool is_plain) {
    const bool may_be_head = !is_plain && slice.last_reach.is_near_head();
    Vector g = widened(slice.d_output[s]);
    if (kHasSlopes) each<kWidth>([&](int c) { g.at[c] *= slice.slopes[s][c]; });
    if (kRecomputes) {
      inputs.slide(widened(slice.x[s]));
      Vector z = pre_activation(is_plain ? kFar : input_reach[step]);
      if (may_be_head) heads.add_to(z, step);
      each<kWidth>([&](int c) { g.at[c] *= silu_slope(d_output.holds(step) ? z.at[c] : 0); });
    }
    if (may_be_head && band() == 0) heads.write_gradient(d_starts, g, step);
    return g;
  }

  __device__ Vector pre_activation(int reach) const {
    Vector z = bias;
    each<kTaps>([&](int age) {
      const int lag = kTaps - 1 - age;
      if (lag < reach) add_product(z, filter.taps[lag], inputs.values[age]);
    });
    return z;
  }

  template <int kChains> __device__ Vector apply(const Slice& slice, int s, bool is_valid) {
    add(subtotals.d_bias, window.values[0]);
    if (kWantsFilterGradient) {
      Vector input = kRecomputes ? inputs.values[kTaps - 1] : widened(slice.x[s]);
      if (!is_valid) input = {};
      each<kTaps>([&](int tap) { add_product(subtotals.d_taps[tap], input, window.values[tap]); });
    }
    return kWantsInputGradient ? filter.apply<kChains>(window, {}) : Vector{};
  }

  template <int kCount> __device__ void finish(const Slice&, const Vector (&totals)[kCount], int first) const {
    if (!kWantsInputGradient) return;
    if (kHasCarry) d_carry.store(totals, first);
    Vector values[kCount];
    each<kCount>([&](int s) { values[s] = run.unless_before_first_valid(first + s, totals[s]); });
    d_x.store(values, first);
  }
};

// Sums the subtotals of a block's runs into its share, which no other block touches.
__device__ inline void add_to_share(const Arguments& arguments, const Subtotals& subtotals, bool is_first) {
  const Extents& extents = arguments.filter.extents;
  const Assignment assignment(extents);
  Place place;
  place.move_to(assignment.group * extents.rows_per_group, assignment.column, extents.batch);
  const auto write = [&](const Operand& gradient, i64 share_bytes, int step, Vector total) {
    if (!gradient.start || assignment.column >= extents.columns_per_row) return;
    State* share = shifted(place.in<State>(gradient), assignment.share * share_bytes + step * gradient.step_stride);
    each<kWidth>([&](int c) { share[c] = is_first ? total.at[c] : share[c] + total.at[c]; });
  };

  // The bias comes after the taps.
  constexpr int kTapCount = kWantsFilterGradient ? kTaps : 0, kSlots = Exchange::kSlots;
  each<kTapCount / kSlots + 1>([&](int round) {
    __syncthreads();
    each<kSlots>([&](int slot) {
      const int tap = round * kSlots + slot;
      if (tap <= kTapCount) Exchange::put(slot, tap < kTapCount ? subtotals.d_taps[tap] : subtotals.d_bias);
    });
    __syncthreads();
#pragma unroll 1
    for (int slot = threadIdx.z; slot < min(kSlots, kTapCount + 1 - round * kSlots); slot += blockDim.z) {
      const int tap = round * kSlots + slot;
      const Vector total = Exchange::sum_over_runs(slot);
      if (tap < kTapCount && has_tap(tap)) write(arguments.d_w, arguments.d_w_bytes, band_lag() + tap, total);
      if (tap == kTapCount && band() == 0) write(arguments.d_bias, arguments.d_bias_bytes, 0, total);
    }
  });
}

extern "C" __global__ void __launch_bounds__(kMaxThreads, kMinBlocks)
    conv_backward(const __grid_constant__ Arguments arguments) {
  // Summing in two levels keeps the error down, however many steps a thread walks.
  constexpr int kStepsPerSubtotal = 1024;
  const Extents& extents = arguments.filter.extents;
  const i64 runs = extents.rows_per_group * extents.runs_per_row;
  i64 first_run = i64(Assignment(extents).share) * blockDim.z;
  for (bool is_first = true; is_first || first_run < runs; is_first = false) {
    Subtotals subtotals;
    for (int walked = 0; walked < kStepsPerSubtotal && first_run < runs; walked += extents.run_steps) {
      const Run run(arguments.filter, Assignment(extents), first_run + threadIdx.z);
      BackwardPass pass(arguments, run, subtotals);
      walk(pass, run.steps);
      first_run += extents.shares * blockDim.z;
    }
    if (arguments.d_w.start || arguments.d_bias.start) add_to_share(arguments, subtotals, is_first);
  }
}
