// The backward pass of a cell program. A slice is one interval, whose states it recomputes from the
// saved ones. That waits for no other slice, so it runs parallel in time for any cell.

#include "scan/engine.cuh"
#include "scan/shares.cuh"
#include "scan/sweep.cuh"
#if COMPOSES
#include "scan/matrix_map.cuh"
#endif

static_assert(kSteps == kInterval);

struct BackwardPass : Sweep {
  using Sweep::Sweep;

  struct Slice : InputSlice {
    Wide<States> states[kSteps];  // before each step
  };

  Wide<ParamTerms> totals{};

  // The engines count slices from the last, which alone may be short.
  __device__ void load(Slice& slice, i64 first) const {
    const i64 begin = (steps - 1) / kSteps * kSteps - first;
    if (begin >= 0) slice.states[0] = begin == 0 ? read<States>(kInitialCarries, 0) : read<States>(kSaved, begin / kSteps - 1);
    Sweep::load(slice, begin, -arguments.extents.lead);
  }

  __device__ void prepare(Slice& slice) const {
    each<kSteps - 1>([&](int step) {
      each<kWidth>([&](int c) {
        // Hidden, or the compiler would keep all that led to them for the pull-back, and spill.
        slice.states[step + 1].at[c] = next_states(view(slice, step, c));
        slice.states[step].at[c] = computed_now(slice.states[step].at[c]);
      });
    });
  }

  __device__ Step view(const Slice& slice, int step, int c) const {
    Step seen = Sweep::view(slice, step, c);
    seen.state = slice.states[step].at[c];
    return seen;
  }

  // Steps past the end are computed too, and then dropped. So the code has one path and no branches.
  __device__ void run(const Slice& slice, Wide<Adjoints>& adjoints) {
    if (slice.count == 0) return;
    OutputStreams next = outputs_from(slice);
    Wide<ParamTerms> subtotals{};  // summing in two levels keeps the error down for long rows
    each<kSteps>([&](int turn) {
      const int step = kSteps - 1 - turn;
      const bool exists = step < slice.count;
      Wide<Outputs> values;
      each<kWidth>([&](int c) {
        Step seen = view(slice, step, c);
        seen.adjoint = adjoints.at[c];
        values.at[c] = outputs_of(seen);
        const Adjoints before = previous_adjoints(seen);
        const ParamTerms terms = param_terms(seen);
        if (exists) adjoints.at[c] = before, add(subtotals.at[c], terms);
      });
      put(next, values, exists);
    });
    each<kWidth>([&](int c) { add(totals.at[c], subtotals.at[c]); });
  }

  __device__ static void add(ParamTerms& sums, const ParamTerms& terms) {
    each_index<ParamTerms::kSize>([&](auto i) { sums[i] += terms[i]; });
  }

#if COMPOSES
  using Map = MatrixMap;

  __device__ Maps<Map> summarise(const Slice& slice) const {
    return compose(slice.count, [&](int step, int c) { return view(slice, step, c); });
  }
#endif
};

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    scan_backward(const __grid_constant__ Arguments arguments) {
  Folded<BackwardPass> pass(arguments);
  auto adjoints = pass.read<Adjoints>(kFinalAdjoints, 0);
  if (run_engine(pass, arguments.extents, adjoints)) pass.write(kEnds, 0, adjoints);
  each_index<ParamTerms::kSize>([&](auto i) {
    Vector total;
    each<kWidth>([&](int c) { total.at[c] = pass.totals.at[c][i]; });
    if (arguments.shares[i.value]) write_share(arguments.extents, pass.column, total, arguments.shares[i.value]);
  });
}
