// The forward pass of a cell program.

#include "scan/engine.cuh"
#include "scan/sweep.cuh"
#if COMPOSES
#include "scan/matrix_map.cuh"
#endif

struct ForwardPass : Sweep {
  using Sweep::Sweep;
  using Slice = InputSlice;

  __device__ void load(Slice& slice, i64 first) const { Sweep::load(slice, first, arguments.extents.lead); }
  __device__ void prepare(Slice&) const {}

  // Steps past the end are computed too, and then dropped. So the code has one path and no branches.
  __device__ void run(const Slice& slice, Wide<States>& states) const {
    if (slice.count == 0) return;
    OutputStreams next = outputs_from(slice);
    each<kSteps>([&](int step) {
      const bool exists = step < slice.count;
      save(states, slice.begin, step, exists);
      Wide<Outputs> values;
      each<kWidth>([&](int c) {
        Step seen = view(slice, step, c);
        seen.state = states.at[c];
        values.at[c] = outputs_of(seen);
        const States after = next_states(seen);
        if (exists) states.at[c] = after;
      });
      put(next, values, exists);
    });
  }

  __device__ Wide<States> end_of(const Slice& slice, Wide<States> states) const {
    each<kSteps>([&](int step) {
      each<kWidth>([&](int c) {
        Step seen = view(slice, step, c);
        seen.state = states.at[c];
        const States after = next_states(seen);
        if (step < slice.count) states.at[c] = after;
      });
    });
    return states;
  }

  __device__ void save(const Wide<States>& states, i64 begin, int step, bool exists) const {
#if INTERVAL
    static_assert(kSteps % kInterval == 0, "the backward pass must walk from the states that this one does");
    if (step % kInterval == 0 && exists && begin + step > 0) write(kSaved, (begin + step) / kInterval - 1, states);
#endif
  }

#if COMPOSES
  using Map = MatrixMap;

  __device__ Maps<Map> summarise(const Slice& slice) const {
    return compose(slice.count, [&](int step, int c) { return view(slice, step, c); });
  }
#endif
};

extern "C" __global__ void __launch_bounds__(kMaxWarps * kThreadsAcross, kMinBlocks)
    scan_forward(const __grid_constant__ Arguments arguments) {
  Folded<ForwardPass> pass(arguments);
  auto states = pass.read<States>(kInitialCarries, 0);
  if (run_engine(pass, arguments.extents, states)) pass.write(kEnds, 0, states);
}
