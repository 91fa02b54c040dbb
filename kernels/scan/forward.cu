// The forward pass of a cell program.

#include "scan/engine.cuh"

struct ForwardPass : Sweep {
  using Sweep::Sweep;

  bool leads_in = false;

  __device__ void load(Slice& slice, i64 first) const { Sweep::load(slice, first, arguments.extents.lead); }

  __device__ void run(const Slice& slice, Wide<States>& states) const {
    if (slice.count == 0) return;
    on_path<HAS_PLAIN_PATH>(slice, [&](auto is_plain) { write_outputs(slice, is_plain.value, states); });
  }

  // The compiler shares the two walks, so they must lie on one path.
  template <class HandOn> __device__ void run_ahead(const Slice& slice, Wide<States>& states, HandOn hand_on) const {
    on_path<HAS_PLAIN_PATH, true>(slice, [&](auto is_plain) {
      hand_on(walk(slice, is_plain.value, states, [](int, bool, const Wide<Step>&) {}));
      if (slice.count != 0) write_outputs(slice, is_plain.value, states);
    });
  }

 private:
  __device__ __forceinline__ void write_outputs(const Slice& slice, bool is_plain, Wide<States>& states) const {
    OutputStreams next = outputs_from(slice);
    states = walk(slice, is_plain, states, [&](int step, bool exists, const Wide<Step>& seen) {
      if (exists && !leads_in) save(seen, slice.begin + step, step);
      Wide<Outputs> values;
      each<kWidth>([&](int c) { values.at[c] = outputs_of(seen.at[c]); });
      put(next, values, exists && !leads_in);
      if (!leads_in) leave(seen.at[0].input, values, slice.begin + step);
    });
  }

  // Steps past the end are computed too. So the code has no branches, and no step waits for a check.
  template <class Visit>
  __device__ __forceinline__ Wide<States> walk(const Slice& slice, bool is_plain, Wide<States> states, Visit visit) const {
    Wide<States> last = states;
    each<kSteps>([&](int step) {
      Wide<Step> seen;
      each<kWidth>([&](int c) {
        seen.at[c] = view(slice, step, c, is_plain);
        seen.at[c].state = states.at[c];
        states.at[c] = next_states(seen.at[c]);
      });
      const bool exists = is_plain || step < slice.count;
      if (exists) last = states;
      visit(step, exists, seen);
    });
    return last;
  }

  __device__ void save(const Wide<Step>& seen, i64 in_row, int in_slice) const {
#if INTERVAL
    static_assert(kSteps % kInterval == 0, "the backward pass must walk from the states that this one does");
    Wide<States> states;
    each<kWidth>([&](int c) { states.at[c] = seen.at[c].state; });
    if (in_slice % kInterval == 0 && in_row > 0) write<SavedStreams>(states, in_row / kInterval - 1);
#endif
  }
};

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    scan_forward(const __grid_constant__ Arguments arguments) {
  OnEngine<ForwardPass> pass(arguments);
  auto states = pass.read<InitialCarryStreams, States>();
  if (run_engine(pass, arguments.extents, states)) pass.write<EndStreams>(states);
}
