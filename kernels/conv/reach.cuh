// Turns step flags into each step's *reach*: how many steps of its segment a walk has met on coming
// to it, itself included, up to W. Padding has reach 0. With that, a run can start anywhere.
//
// Scratch holds `[rows, reach_pitch]` reaches in the order of the walk. A pass that recomputes SiLU
// looks ahead too, so for it the reaches of the opposite walk follow.
#pragma once

#include "conv/run.cuh"

extern "C" __global__ void measure_reach(const __grid_constant__ FilterArguments arguments) {
  const Extents& extents = arguments.extents;
  const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x, count = extents.rows * extents.reach_pitch;
  if (!kHasFlags || index >= count) return;
  const i64 row = index / extents.reach_pitch, walked = index - row * extents.reach_pitch;
  Place place;
  place.move_to(row, 0, extents.batch);

  // From here on, steps count in the forward pass's order. Those before `first` stand for the carry.
  const i64 step = kBackward ? extents.steps - 1 - walked : walked;
  const i64 first = arguments.first_valid_step(place);
  const u8* flags = place.in<u8, false>(arguments.flags);
  const auto flag = [&](i64 at) { return __ldg(flags + at * arguments.flags.step_stride) & 3; };
  const auto starts_segment = [&](i64 at) { return at > first && at < extents.steps && flag(at) != kContinue; };
  const bool is_padding = step < first ? !kHasCarry : step >= extents.steps || flag(step) == kPadding;

  const auto reach = [&](bool backward) {
    int found = kFilter;
    // From far to near, with no early exit, so that the loads do not wait for each other.
#pragma unroll 16
    for (int distance = kFilter - 1; distance > 0; --distance) {
      if (starts_segment(backward ? step + distance : step - distance + 1)) found = distance;
    }
    return is_padding ? 0 : found;
  };
  extents.reach[index] = reach(kBackward);
  if (kRecomputes) extents.reach[count + index] = reach(false);
}

// The reaches of a slice's steps. They stay packed until used, to save registers.
struct Reaches {
  static constexpr int kPerWord = kSteps < 8 ? kSteps : 8;
  using Word = Pack<unsigned short, kPerWord>;
  Word words[kSteps / kPerWord];

  __device__ int operator[](int s) const { return kHasFlags ? words[s / kPerWord][s % kPerWord] : kFilter; }
};

struct ReachTrack {
  const unsigned short* origin;
  int begin;
  int end;

  __device__ ReachTrack(const Extents& extents, const Run& run, bool opposite = false)
      : origin(extents.reach + (opposite * extents.rows + run.row) * extents.reach_pitch + run.start),
        begin(-min(run.start, i64(kFilter + kSteps) * 2)),
        end(run.exists ? min(extents.reach_pitch - run.start, i64(run.steps)) : begin) {}

  // The steps before a row continue into it, and those after it are padding.
  __device__ Reaches load(int first) const {
    Reaches reaches{};
    if (!kHasFlags) return reaches;
    unsigned short outside[Reaches::kPerWord];
    each<Reaches::kPerWord>([&](int s) { outside[s] = first < begin ? kFilter : 0; });
    const auto* words = reinterpret_cast<const Reaches::Word::Bits*>(origin + first);
    each<kSteps / Reaches::kPerWord>([&](int i) {
      reaches.words[i] = Reaches::Word::of(outside);
      if (first >= begin && first < end) reaches.words[i].bits = __ldg(words + i);
    });
    return reaches;
  }
};
