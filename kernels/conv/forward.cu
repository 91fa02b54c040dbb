// The forward pass of a depthwise convolution.

#include "conv/heads.cuh"
#include "conv/reach.cuh"
#include "conv/walk.cuh"
#include "conv/window.cuh"

struct ForwardPass {
  static constexpr int kLead = kTaps - 1;

  struct Slice {
    Element x[kSteps];
    Reach last_reach;

    __device__ bool is_plain() const { return last_reach.steps() > kSteps; }
  };

  const Run& run;
  const Band filter;
  const Vector bias;
  const Track x, carry, output, slopes;
  const ReachTrack reach;
  const Heads heads;
  Window window;

  __device__ ForwardPass(const Arguments& arguments, const Run& run)
      : run(run),
        filter(arguments.filter.w, run),
        bias(band() == 0 ? run.parameter(arguments.filter.bias, 0) : Vector{}),
        x(run.past_carry(arguments.filter.x, band_lag(), kLead)),
        carry(run.carry(arguments.filter.initial_carry, band_lag(), kLead)),
        output(run.whole_row(arguments.output)),
        slopes(run.whole_row(arguments.slopes)),
        reach(arguments.filter.extents, run),
        heads{arguments.filter, run} {}

  __device__ Slice load(int first) const {
    Slice slice;
    slice.last_reach = reach.at(first + kSteps - 1);
    x.load(slice.x, first, carry);
    return slice;
  }

  __device__ Vector newest(const Slice& slice, int s, int, bool) const { return widened(slice.x[s]); }

  template <int kChains> __device__ Vector apply(const Slice&, int, bool) const { return filter.apply<kChains>(window, bias); }

  template <int kCount> __device__ void finish(const Slice& slice, Vector (&totals)[kCount], int first) const {
    if (slice.last_reach.is_near_head()) each<kCount>([&](int s) { heads.add_to(totals[s], first + s); });
    Vector values[kCount], slope[kCount];
    each<kCount>([&](int s) {
      const Vector z = run.unless_before_first_valid(first + s, totals[s]);
      each<kWidth>([&](int c) {
        values[s].at[c] = kSilu ? z.at[c] * sigmoid(z.at[c]) : z.at[c];
        slope[s].at[c] = silu_slope(z.at[c]);
      });
    });
    output.store(values, first);
    if (kHasSlopes) slopes.store(slope, first);
  }
};

extern "C" __global__ void __launch_bounds__(kMaxThreads, kMinBlocks)
    conv_forward(const __grid_constant__ Arguments arguments) {
  const Assignment assignment(arguments.filter.extents);
  const Run run(arguments.filter, assignment, i64(assignment.share) * blockDim.z + threadIdx.z);
  ForwardPass pass(arguments, run);
  walk(pass, run.steps);
}
