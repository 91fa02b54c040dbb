// Which of a slice's steps are valid, and which start from nothing.
#pragma once

#include "selective/tile.cuh"

class Flags {
  static constexpr unsigned kPadding = 0, kContinue = 1, kFromNothing = 2;

  unsigned valid_, restarts_;

 public:
  // Each lane loads one step's. Steps past the end are padding.
  __device__ static unsigned load(const Tile& tile, i64 slice) {
    const i64 step = slice * kSteps + lane() % kSteps;
    if (!tile.has(step)) return kPadding;
    return tile.arguments.flags.start ? __ldg(tile.at<u8, 0>(tile.arguments.flags, step)) : kContinue;
  }

  // The whole warp must call it.
  __device__ explicit Flags(unsigned loaded)
      : valid_(__ballot_sync(kAllLanes, (loaded & 3) != kPadding)),
        restarts_(__ballot_sync(kAllLanes, (loaded & 3) == kFromNothing)) {}

  __device__ bool is_valid(int step) const { return valid_ >> step & 1; }
  __device__ bool restarts(int step) const { return restarts_ >> step & 1; }
  __device__ bool any_restarts() const { return restarts_ != 0; }

  // Whether it is whole, and has no boundary.
  __device__ bool is_plain() const { return valid_ == kAllLanes && restarts_ == 0; }

  // Runs `body(flags)`. In a plain slice they are constants, so its checks vanish.
  template <class Body> __device__ __forceinline__ void on_path(Body body) const {
    if (is_plain()) body(Flags(kAllLanes, 0));
    else body(*this);
  }

 private:
  __device__ Flags(unsigned valid, unsigned restarts) : valid_(valid), restarts_(restarts) {}
};
