// A segment's *head* is its first W - 1 steps. If it has a carry of its own, the tables hold what that
// adds to each one's pre-activation. Steps count from the start of the run, in the order of the walk.
#pragma once

#include "common/marks.cuh"
#include "conv/run.cuh"

struct Heads {
  const FilterArguments& arguments;
  const Run& run;

  __device__ void add_to(Vector& z, int step) const {
    const int entry = entry_of(step, kStarts);
    if (entry < 0) return;
    const Vector start = run.parameter(arguments.starts, entry);
    each<kWidth>([&](int c) { z.at[c] += start.at[c]; });
  }

  __device__ void write_gradient(const Operand& d_starts, const Vector& d_z, int step) const {
    const int entry = d_starts.start && step >= 0 ? entry_of(step, kGivesGradient) : -1;
    if (entry < 0) return;
    State* own = shifted(run.in<State>(d_starts), entry * d_starts.step_stride);
    each<kWidth>([&](int c) { own[c] = d_z.at[c]; });
  }

 private:
  // Negative unless the step has this mark, and an entry that the tables have.
  __device__ int entry_of(int step, Mark mark) const {
    const i64 walked = run.start + step, at = kBackward ? run.row_steps - 1 - walked : walked;
    if (!run.exists || u64(at) >= u64(run.row_steps)) return -1;
    if (!(__ldg(run.in<u8, false>(arguments.flags) + at * arguments.flags.step_stride) & mark)) return -1;
    const int entry = __ldg(shifted(run.in<int, false>(arguments.entries), at * arguments.entries.step_stride));
    return entry < arguments.extents.entry_count ? entry : -1;
  }
};
