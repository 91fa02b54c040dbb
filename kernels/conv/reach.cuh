// Turns step flags into each step's *reach*: how many steps of its segment a walk has met on coming
// to it, itself included, up to `kFar`. Padding has reach 0. With that, a run can start anywhere.
//
// Scratch holds `[rows, reach_pitch]` reaches in the order of the walk. A pass that recomputes SiLU
// looks ahead too, so for it the reaches of the opposite walk follow.
#pragma once

#include "common/marks.cuh"
#include "conv/run.cuh"

// Far enough for a slice's last step to tell whether the filter fits at its first.
constexpr int kFar = kFilter + kSteps;

// Set beside a reach if the slice that would end there has a step that reads the tables.
constexpr int kNearHead = 1 << 15;

// Where a step's previous state comes from. Mirrors `StepFlag` in rust/core/src/frame.rs.
enum StepFlag { kPadding, kContinue, kFromNothing, kFromCarry };

__device__ inline StepFlag as_flag(u8 byte) { return StepFlag(byte & 3); }

// A warp takes 32 steps of one row, since `reach_pitch` is a multiple of that.
extern "C" __global__ void measure_reach(const __grid_constant__ FilterArguments arguments) {
  const Extents& extents = arguments.extents;
  const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x, count = extents.rows * extents.reach_pitch;
  if (!kHasFlags || index >= count) return;
  const i64 row = index / extents.reach_pitch, walked = index - row * extents.reach_pitch;
  Place place;
  place.move_to(row, 0, extents.batch);

  // From here on, steps count in the forward pass's order. Those before `first` stand for the carry.
  const i64 step = kBackward ? extents.steps - 1 - walked : walked;
  const i64 first = first_valid_step(arguments, place);
  const u8* flags = place.in<u8, false>(arguments.flags);
  const auto flag = [&](i64 at) { return as_flag(__ldg(flags + at * arguments.flags.step_stride)); };
  const auto starts_segment = [&](i64 at) { return at > first && at < extents.steps && flag(at) != kContinue; };
  const bool is_padding = step < first ? !kHasCarry : step >= extents.steps || flag(step) == kPadding;

  // Looks for the nearest boundary among later steps or among earlier ones.
  const auto reach = [&](bool later) {
    const bool in_lower_lanes = later == kBackward;
    const int own = in_lower_lanes ? kWarpSize - 1 - lane() : lane();
    int found = kFar;
    // From far to near, with no early exit, so that the loads do not wait for each other.
#pragma unroll 4
    for (int skip = (kFar + kWarpSize - 1) / kWarpSize * kWarpSize; skip >= 0; skip -= kWarpSize) {
      const unsigned lanes = __ballot_sync(kAllLanes, starts_segment(later ? step + 1 + skip : step - skip));
      const unsigned nearest_first = (in_lower_lanes ? __brev(lanes) : lanes) & (skip == 0 ? kAllLanes << own : kAllLanes);
      if (nearest_first != 0) found = min(skip + __ffs(nearest_first) - own, kFar);
    }
    return is_padding ? 0 : found;
  };
  bool is_near_head = false;
  if (HAS_TABLES) each<kSteps>([&](int back) {
    const i64 at = kBackward ? step + back : step - back;
    if (u64(at) < u64(extents.steps)) is_near_head |= __ldg(flags + at * arguments.flags.step_stride) & kStarts;
  });
  extents.reach[index] = reach(kBackward) | is_near_head * kNearHead;
  if (kRecomputes) extents.reach[count + index] = reach(false);
}

struct Reach {
  int bits;

  __device__ int steps() const { return HAS_TABLES ? bits % kNearHead : bits; }
  __device__ bool is_near_head() const { return HAS_TABLES && bits >= kNearHead; }
};

struct ReachTrack {
  const unsigned short* origin;
  int begin;
  int end;

  __device__ ReachTrack(const Extents& extents, const Run& run, bool opposite = false)
      : origin(extents.reach + (opposite * extents.rows + run.row) * extents.reach_pitch + run.start),
        begin(-min(run.start, i64(2 * kFar))),
        end(run.exists ? min(extents.reach_pitch - run.start, i64(run.steps)) : begin) {}

  // The steps before a row continue into it, and those after it are padding.
  __device__ Reach at(int step) const {
    return {!kHasFlags || step < begin ? kFar : step < end ? __ldg(origin + step) : 0};
  }

  __device__ int operator[](int step) const { return at(step).steps(); }
};
