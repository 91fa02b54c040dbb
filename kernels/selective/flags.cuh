// Which of a slice's steps are valid, which start a segment, and which go to the tables.
#pragma once

#include "common/marks.cuh"
#include "selective/tile.cuh"

// Of one step.
struct Flag {
  static constexpr unsigned kPadding = 0, kContinue = 1, kFromNothing = 2;

  unsigned bits = kPadding;
  int entry = -1;

  // Each lane loads its own. Steps past the end are padding.
  __device__ Flag(const Tile& tile, i64 slice) {
    const i64 step = slice * kSteps + lane() % kSteps;
    if (!tile.has(step)) return;
    bits = tile.arguments.flags.start ? __ldg(tile.at<u8, 0>(tile.arguments.flags, step)) : kContinue;
    if (HAS_TABLES) entry = __ldg(tile.at<int, 0>(tile.arguments.entries, step));
  }
};

class Flags {
  unsigned valid_ = kAllLanes, restarts_ = 0, starts_ = 0, ends_ = 0, written_ = 0;
  int entry_ = -1;  // of this lane's step

  Flags() = default;

 public:
  // The whole warp must call it, and the methods that take a `Tile`.
  __device__ Flags(const Tile& tile, const Flag& own)
      : valid_(__ballot_sync(kAllLanes, (own.bits & 3) != Flag::kPadding)),
        restarts_(__ballot_sync(kAllLanes, (own.bits & 3) == Flag::kFromNothing)),
        entry_(own.entry) {
    if (!HAS_TABLES) return;
    const unsigned marks = u64(i64(entry_)) < u64(tile.arguments.entry_count) ? own.bits : 0;
    starts_ = __ballot_sync(kAllLanes, marks & kStarts);
    ends_ = __ballot_sync(kAllLanes, marks & kEnds);
    written_ = __ballot_sync(kAllLanes, marks & kWrittenAt);
  }

  __device__ bool is_valid(int step) const { return valid_ >> step & 1; }
  __device__ bool restarts(int step) const { return restarts_ >> step & 1; }
  __device__ bool starts_from_entry(int step) const { return starts_ >> step & 1; }
  __device__ bool ends_in_entry(int step) const { return ends_ >> step & 1; }
  __device__ bool any_restarts() const { return restarts_ != 0; }

  // What a step that restarts begins with.
  __device__ Band start(const Tile& tile, int step, int round) const {
    return starts_from_entry(step) ? tile.load_band(tile.arguments.starts, round, entry(step)) : Band{};
  }

  // For a step that ends in its entry.
  __device__ Band d_end(const Tile& tile, int step, int round) const {
    return tile.load_band(tile.arguments.d_ends, round, entry(step));
  }

  // Writes the pass's table, if the step is marked for that.
  __device__ void leave(const Tile& tile, int step, int round, const Band& band) const {
    if (written_ >> step & 1) tile.store_band(tile.arguments.written, round, band, entry(step));
  }

  // Whether it is whole, and has no boundary.
  __device__ bool is_plain() const { return valid_ == kAllLanes && (restarts_ | ends_) == 0; }

  // Runs `body(flags)`. In a plain slice they are constants, so its checks vanish.
  template <class Body> __device__ __forceinline__ void on_path(Body body) const {
    if (is_plain()) body(Flags());
    else body(*this);
  }

 private:
  __device__ int entry(int step) const { return __shfl_sync(kAllLanes, entry_, step); }
};
