// What both passes of a cell program do with its arrays. rust/cuda/src/scan/variant.rs defines the
// macros, and rust/ir/src/cuda.rs writes cell.cuh.
#pragma once

#include "generated/cell.cuh"
#include "scan/loaded.cuh"

#include "generated/streams.cuh"

constexpr int kInterval = INTERVAL;  // from one saved state to the next, or 0 if none are saved

// What the pass hands from step to step.
#if BACKWARD
using Carry = Adjoints;
__device__ inline Carry& carry_of(Step& step) { return step.adjoint; }
#else
using Carry = States;
__device__ inline Carry& carry_of(Step& step) { return step.state; }
#endif

// The program's last inputs are a step's flag, and then what it looks up in the tables.
constexpr int kFirstStart = Inputs::kSize - StartStreams::kSize - EndAdjointStreams::kSize;
constexpr int kFlag = kFirstStart - 1;

struct Slice {
  i64 begin;  // its earliest step, in the forward pass's order
  int count;
  InputStreams::Of<LoadedOf> inputs;
  Wide<States> states[kSteps];  // before each step, in a backward pass
  Wide<Kept> kept[kSteps];

#if HAS_FLAGS
  // Flags are the last stream.
  __device__ const auto& flags() const { return field<InputStreams::kSize - 1>(inputs); }
  __device__ bool has_valid_step() const { return flags().has_low_bits(); }
#else
  __device__ bool has_valid_step() const { return count > 0; }
#endif
};

// Once spread, flags tell at a glance whether all steps continue, as odd ones do.
#if HAS_FLAGS && SPREADS_BYTES
__device__ inline bool may_be_plain(const Slice& slice) { return slice.flags().are_all_odd() && !slice.flags().has_marks(); }
__device__ inline void make_plain(Inputs& inputs) { field<kFlag>(inputs) = 1; }
#elif HAS_TABLES
__device__ inline bool may_be_plain(const Slice& slice) { return !slice.flags().has_marks(); }
__device__ inline void make_plain(Inputs& inputs) { field<kFlag>(inputs) &= 3; }
#else
__device__ inline bool may_be_plain(const Slice&) { return true; }
__device__ inline void make_plain(Inputs&) {}
#endif

// Runs `body(is_plain)`. With `kHasTwo`, a whole slice with no boundary gets a path without checks.
// With `kTogether`, the whole warp must call it, and all its lanes take one path.
template <bool kHasTwo, bool kTogether = false, class Body> __device__ __forceinline__ void on_path(const Slice& slice, Body body) {
  if constexpr (kHasTwo) {
    const bool is_plain = slice.count == kSteps && may_be_plain(slice);
    if (kTogether ? __all_sync(kAllLanes, is_plain) : is_plain) return body(Index<true>());
  }
  body(Index<false>());
}

struct Sweep {
  using Slice = ::Slice;

  const Arguments& arguments;
  Column column;
  i64 steps;
  InputStreams inputs;
  OutputStreams outputs;
  Wide<Params> params;

  __device__ explicit Sweep(const Arguments& arguments)
      : arguments(arguments),
        column(arguments.extents),
        steps(arguments.extents.steps),
        inputs(arguments, column),
        outputs(arguments, column),
        params(read<ParamStreams, Params>()) {}

  // Reads one of the `slot`s that some operands have along time. One that was left out is 0.
  template <class Values, class Sources> __device__ Wide<Values> read(const Sources& sources, i64 slot) const {
    Wide<Values> values{};
    sources.each_stream([&](auto s, auto first) {
      if (!sources.operand(arguments, s).start) return;
      const auto loaded = sources[s].from(slot).load();
      each<kWidth>([&](int c) { sources[s].unpack(loaded, c, values.at[c], first); });
    });
    return values;
  }

  template <class Sources, class Values> __device__ Wide<Values> read(i64 slot = 0) const {
    return read<Values>(Sources(arguments, column), slot);
  }

  template <class Sinks, class Values> __device__ void write(const Wide<Values>& values, i64 slot = 0) const {
    const Sinks sinks(arguments, column);
    sinks.each_stream([&](auto s, auto first) {
      if (column.exists && sinks.operand(arguments, s).start) sinks[s].from(slot).store(values, first);
    });
  }

  // Starts the loads of the slice at `begin`, and warms the cache with the one `lead` steps from it.
  __device__ __forceinline__ void load(Slice& slice, i64 begin, i64 lead) const {
    slice.begin = begin;
    slice.count = column.exists && begin >= 0 ? max(i64(0), min(steps - begin, i64(kSteps))) : 0;
    InputStreams next = inputs;
    inputs.each_stream([&](auto s, auto) {
      next[s] = inputs[s].from(begin);
      slice.inputs[s].load_whole(next[s], slice.count);
    });
    const auto load_step = [&](int step) {
      inputs.each_stream([&](auto s, auto) { slice.inputs[s].load_step(step, next[s]); });
    };
    slice.count == kSteps ? each<kSteps>(load_step) : each_below<kSteps - 1>(slice.count, load_step);
    if (!kWarms || begin + lead < 0 || begin + lead + kSteps > steps) return;
    inputs.each_stream([&](auto s, auto) { inputs[s].warm(begin + lead); });
  }

  // Does the work that waits for no other slice. A backward pass has put the first states in place.
  __device__ void prepare(Slice& slice) const {
    inputs.each_stream([&](auto s, auto) { slice.inputs[s].spread(); });
    on_path<HAS_TABLES && (BACKWARD || kKeeps)>(slice, [&](auto is_plain) {
      each<kSteps>([&](int step) {
        each<kWidth>([&](int c) {
          // What is stored is hidden, or the compiler would keep all that led to it, and spill.
          if (kKeeps) slice.kept[step].at[c] = computed_now(kept_of(view(slice, step, c, is_plain.value)));
          if (!BACKWARD || step + 1 == kSteps) return;
          slice.states[step + 1].at[c] = next_states(view(slice, step, c, is_plain.value));
          if (kInterval > 0) slice.states[step].at[c] = computed_now(slice.states[step].at[c]);
        });
      });
    });
  }

  // What the cell sees of one channel at one step, but for what the pass carries.
  __device__ Step view(const Slice& slice, int step, int c, bool is_plain = false) const {
    Step view{};
    view.param = params.at[c];
    if (BACKWARD) view.state = slice.states[step].at[c];
    inputs.each_stream([&](auto s, auto first) { inputs[s].unpack(slice.inputs[s][step], c, view.input, first); });
    if (is_plain) make_plain(view.input);
#if HAS_TABLES
    if (field<kFlag>(view.input) & kMarks) look_up(view.input, computed_now(slice.begin) + step, c);
#endif
    view.kept = kKeeps ? slice.kept[step].at[c] : kept_of(view);
    return view;
  }

#if HAS_TABLES
  // Negative unless the tables have it.
  __device__ int entry_of(i64 step) const {
    const int entry = read<EntryStreams, Tuple<int>>(step).at[0][Index<0>()];
    return entry < arguments.extents.entry_count ? entry : -1;
  }

  // Few steps are marked, so a slice holds neither their marks nor what those lead to.
  __device__ void look_up(Inputs& own, i64 step, int c) const {
    const unsigned flag = field<kFlag>(own) = field<InputStreams::kSize - 1>(inputs).from(step).load()[0];
    const int entry = entry_of(step);
    if (entry < 0) return;
    if (flag & kStarts) copy_to<kFirstStart>(own, read<StartStreams, States>(entry).at[c]);
    if (flag & kEnds) copy_to<kFirstStart + States::kSize>(own, read<EndAdjointStreams, Adjoints>(entry).at[c]);
  }

  template <int kFirst, class Values> __device__ static void copy_to(Inputs& own, const Values& values) {
    each_index<Values::kSize>([&](auto i) { field<kFirst + i.value>(own) = values[i]; });
  }
#endif

  // Writes a step's last outputs to the tables, if it is marked for that.
  __device__ void leave(const Inputs& inputs, const Wide<Outputs>& values, i64 step) const {
#if HAS_TABLES
    const int entry = field<kFlag>(inputs) & kWrittenAt ? entry_of(step) : -1;
    if (entry < 0) return;
    Wide<Carry> left;
    each<kWidth>([&](int c) {
      each_index<Carry::kSize>([&](auto i) { left.at[c][i] = field<Outputs::kSize - Carry::kSize + i.value>(values.at[c]); });
    });
    write<WrittenStreams>(left, entry);
#endif
  }

  // The outputs from a slice's first step in the pass's order, whether or not that exists.
  __device__ OutputStreams outputs_from(const Slice& slice) const {
    OutputStreams next = outputs;
    outputs.each_stream([&](auto s, auto) {
      next[s] = outputs[s].from(slice.begin + (BACKWARD ? kSteps - 1 : 0));
      if (BACKWARD) next[s].step_stride = -next[s].step_stride;
    });
    return next;
  }

  // Moves on a step, and writes the outputs unless that one is past the end.
  __device__ static void put(OutputStreams& next, const Wide<Outputs>& values, bool exists) {
    next.each_stream([&](auto s, auto first) {
      if (exists) next[s].store(values, first);
      next[s].start += next[s].step_stride;
    });
  }
};
