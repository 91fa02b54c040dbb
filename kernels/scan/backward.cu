// The backward pass of a cell program. A slice recomputes its states from the saved ones, or recalls
// them from its inputs. That waits for no other slice, so it runs parallel in time for any cell.

#include "scan/engine.cuh"
#include "scan/shares.cuh"

constexpr bool kRecalls = kInterval == 0;
static_assert(kRecalls || kSteps == kInterval);

struct BackwardPass : Sweep {
  using Sweep::Sweep;

  Wide<ParamSums> totals{};

  // The engines count slices from the last, which alone may be short.
  __device__ void load(Slice& slice, i64 first) const {
    const i64 begin = (steps - 1) / kSteps * kSteps - first;
    if (begin == 0 || (kRecalls && begin > 0)) slice.states[0] = read<InitialCarryStreams, States>();
    if (!kRecalls && begin > 0) slice.states[0] = read<SavedStreams, States>(begin / kSteps - 1);
    Sweep::load(slice, begin, -arguments.extents.lead);
    if (kRecalls && begin > 0) recall(slice.states[0], begin - 1);
  }

  // From the initial states to those after `step`. Only padding makes the one depend on the other.
  __device__ void recall(Wide<States>& states, i64 step) const {
    const auto before = read<Inputs>(inputs, step);
    each<kWidth>([&](int c) {
      Step seen{states.at[c], params.at[c], before.at[c]};
      seen.kept = kept_of(seen);
      states.at[c] = next_states(seen);
    });
  }

  // Steps past the end are computed too, and then dropped. So a path has no branches.
  __device__ void run(const Slice& slice, Wide<Adjoints>& adjoints) {
    if (slice.count == 0) return;
    Wide<ParamSums> subtotals{};  // summing in two levels keeps the error down for long rows
    on_path<HAS_PLAIN_PATH>(slice, [&](auto is_plain) {
      OutputStreams next = outputs_from(slice);
      each<kSteps>([&](int turn) {
        const int step = kSteps - 1 - turn;
        const bool exists = is_plain.value || step < slice.count;
        Wide<Outputs> values;
        Step seen;
        each<kWidth>([&](int c) {
          seen = view(slice, step, c, is_plain.value);
          seen.adjoint = adjoints.at[c];
          values.at[c] = outputs_of(seen);
          const Adjoints before = previous_adjoints(seen);
          const ParamSums sums = with_terms(subtotals.at[c], seen);
          if (exists) adjoints.at[c] = before, subtotals.at[c] = sums;
        });
        put(next, values, exists);
        leave(seen.input, values, slice.begin + step);
      });
    });
    each<kWidth>([&](int c) { each_index<ParamSums::kSize>([&](auto i) { totals.at[c][i] += subtotals.at[c][i]; }); });
  }
};

// A pass without parameters has no `shares`. One is null if that gradient is not wanted.
template <class Given, class Pass> __device__ void write_shares(const Given& arguments, const Pass& pass) {
  if constexpr (ParamSums::kSize > 0) each_index<ParamSums::kSize>([&](auto i) {
    Vector total;
    each<kWidth>([&](int c) { total.at[c] = pass.totals.at[c][i]; });
    if (arguments.shares[i.value]) write_share(arguments.extents, pass.column, total, arguments.shares[i.value]);
  });
}

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    scan_backward(const __grid_constant__ Arguments arguments) {
  OnEngine<BackwardPass> pass(arguments);
  auto adjoints = pass.read<FinalAdjointStreams, Adjoints>();
  if (run_engine(pass, arguments.extents, adjoints)) pass.write<EndStreams>(adjoints);
  write_shares(arguments, pass);
}
