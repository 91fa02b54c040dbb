// The selective scan's backward pass. Each slice recomputes its states from the saved ones.

#include "selective/lane_sums.cuh"
#include "selective/sweep.cuh"

__shared__ Sheet deltas, drives, d_readings;         // Δ, Δ·x, and the cotangent of c·h
__shared__ StateSums readings, d_drives, d_decays;   // the last is Δ's gradient through the decays, over ln 2

// A band's states as a slice starts, and after each of its steps.
using Trail = Band[kSteps + 1];

struct Backward : Sweep {
  using Shared = Couplings<kBandStates>;

  Band adjoints[kRounds], d_a[kRounds] = {};  // twisted, as the rates are
  Band next_start;                            // loaded ahead
  State d_skip = 0, d_bias = 0;
  Run xs, delta_slopes, d_gates;  // the last is z's gradient, over the output before its gate

  __device__ explicit Backward(const Tile& tile) : Sweep(tile), next_start(start_of(tile.end_slice() - 1, 0)) {
    each_round([&](int round) {
      rates[round] = twisted(rates[round]);
      adjoints[round] = twisted(chunk_start(tile, arguments.d_final_carry, round));
    });
  }

  __device__ void prepare(const Inputs& inputs) {
    Run delta, drive, d_reading;
    each<kRunSteps>([&](int k) {
      const State z = inputs.z[k], gate = sigmoid(z), d_output = inputs.d_output[k];
      xs[k] = inputs.x[k];
      delta[k] = delta_of(inputs.delta[k]);
      drive[k] = delta[k] * xs[k];
      d_reading[k] = gated(d_output, z);
      delta_slopes[k] = SOFTPLUS ? sigmoid(inputs.delta[k] + bias) : 1;
      d_gates[k] = d_output * gate * fma(z, 1 - gate, State(1));
    });
    deltas.own() = delta;
    drives.own() = drive;
    d_readings.own() = d_reading;
  }

  __device__ void walk(i64 slice, int round, const Flags& flags) {
    const bool is_last = kRounds == 1 || first_state(round + 1) >= kStates;
    const auto load_next_start = [&] { next_start = start_of(slice - is_last, is_last ? 0 : round + 1); };
    Trail states;
    recompute(round, flags, states);
    if (kRounds > 1) load_next_start();
    __syncwarp();  // Or the compiler would keep all that both walks use in registers, and spill.
    pull_back(slice, round, flags, states);
    if (kRounds == 1) load_next_start();  // The work between slices hides it, with no registers held.
  }

  __device__ void finish(i64 slice, const Flags& flags) {
    const Run delta = deltas.own(), d_reading = d_readings.own(), d_drive = d_drives.own(), d_decay = d_decays.own();
    const Run reading = GATED ? readings.own() : Run{};
    Run d_x, d_delta, d_z;
    State skip_terms = 0, bias_terms = 0;
    each<kRunSteps>([&](int k) {
      d_x[k] = fma(delta[k], d_drive[k], skip * d_reading[k]);
      d_delta[k] = fma(xs[k], d_drive[k], kLn2 * d_decay[k]) * delta_slopes[k];
      d_z[k] = d_gates[k] * fma(skip, xs[k], reading[k]);
      if (flags.is_valid(own_step() + k)) skip_terms += d_reading[k] * xs[k], bias_terms += d_delta[k];
    });
    write(arguments.d_x, slice, flags, d_x);
    write(arguments.d_delta, slice, flags, d_delta);
    if (GATED) write(arguments.d_z, slice, flags, d_z);
    d_skip += skip_terms;
    d_bias += bias_terms;
  }

  // Where this block's share in a parameter's gradient goes.
  __device__ Operand own(const Shares& shares) const {
    Operand operand = shares.first;
    const i64 member = tile.row % arguments.summed_rows * arguments.chunks + tile.chunk;
    if (operand.start) operand.start += member * shares.size * i64(sizeof(State));
    return operand;
  }

 private:
  __device__ Band start_of(i64 slice, int round) const {
    return tile.load_band(slice > 0 ? arguments.saved : arguments.initial_carry, round, max(slice - 1, i64(0)));
  }

  // Takes `adjoint` back to the states `before` a step's decay. Gives Δ's gradient through it, over ln 2.
  __device__ static State undo_decay(State delta, const Band& rate, const Band& before, Band& adjoint, Band& d_a) {
    Band d_exponent;
    each<kBandStates>([&](int j) {
      adjoint[j] *= power_of_two(delta * rate[j]);
      d_exponent[j] = adjoint[j] * before[j];
      d_a[j] = fma(d_exponent[j], delta, d_a[j]);
    });
    return dot(rate, d_exponent);
  }

  __device__ void recompute(int round, const Flags& flags, Trail& states) {
    Decays decays(rates[round]);
    Band state = states[0] = twisted(next_start);
    each<kWarps>([&](int run) {
      const Run delta = deltas[run], drive = drives[run];
      each<kRunSteps>([&](int k) {
        const int step = run * kRunSteps + k;
        if (flags.restarts(step)) state = twisted(flags.start(tile, step, round));
        if (flags.is_valid(step)) decays.advance(state, delta[k], drive[k], Shared::b(step));
        states[step + 1] = state;
      });
    });
    decays.mend(adjoints[round], flags);  // They are about to meet the same decays.
  }

  // Shared memory sets the pace, so all that needs `c` is done here, with one load of it.
  __device__ void pull_back(i64 slice, int round, const Flags& flags, const Trail& states) {
    const Band rate = rates[round];
    Band adjoint = adjoints[round], a_terms{};  // summing in two levels keeps the error down for long rows
    LaneSums d_b, d_c;
    each<kWarps>([&](int turn) {
      const int run = kWarps - 1 - turn;
      const Run delta = deltas[run], drive = drives[run], d_reading = d_readings[run];
      Run reading{}, d_drive{}, d_decay{};
      each<kRunSteps>([&](int in_turn) {
        const int k = kRunSteps - 1 - in_turn, step = run * kRunSteps + k;
        if (flags.is_valid(step)) {
          const Band c = Shared::c(step);
          if (flags.ends_in_entry(step)) adjoint = twisted(flags.d_end(tile, step, round));
          reading[k] = dot(c, states[step + 1]);
          d_c.put(step, states[step + 1], d_reading[k]);
          each<kBandStates>([&](int j) { adjoint[j] = fma(d_reading[k], c[j], adjoint[j]); });
          d_drive[k] = dot(Shared::b(step), adjoint);
          d_b.put(step, adjoint, drive[k]);
          if (!flags.restarts(step)) {
            d_decay[k] = undo_decay(delta[k], rate, states[step], adjoint, a_terms);
          } else {
            if (flags.starts_from_entry(step)) {
              d_decay[k] = undo_decay(delta[k], rate, twisted(flags.start(tile, step, round)), adjoint, a_terms);
              flags.leave(tile, step, round, twisted(adjoint));
            }
            adjoint = {};
          }
        }
        d_b.merge(step);
        d_c.merge(step);
      });
      if (GATED) readings.add(round, run, reading);
      d_drives.add(round, run, d_drive);
      d_decays.add(round, run, d_decay);
    });
    d_b.write(tile, arguments.d_b, slice, round);
    d_c.write(tile, arguments.d_c, slice, round);
    adjoints[round] = adjoint;
    each<kBandStates>([&](int j) { d_a[round][j] += a_terms[j]; });
  }
};

// Adds up the warps' parts of a channel's gradient.
__device__ inline void write_share(const Backward& pass, const Shares& shares, State part) {
  __shared__ State parts[kWarps][kWarpSize];
  __syncthreads();
  parts[warp()][lane()] = part;
  __syncthreads();
  if (warp() != 0) return;
  each<kWarps - 1>([&](int other) { part += parts[other + 1][lane()]; });
  pass.tile.store<State>(pass.own(shares), 0, 1, Values<1>{{part}});
}

extern "C" __global__ void __launch_bounds__(kThreads, MIN_BLOCKS)
    selective_backward(const __grid_constant__ Arguments arguments) {
  Backward pass(Tile(arguments, 0, 0));
  sweep(pass);
  each_round([&](int round) {
    pass.tile.store_band(pass.own(arguments.d_a), round, twisted(pass.d_a[round]));
    if (pass.tile.chunk == 0) pass.tile.store_band(arguments.d_initial_carry, round, twisted(pass.adjoints[round]));
  });
  write_share(pass, arguments.d_d, pass.d_skip);
  write_share(pass, arguments.d_delta_bias, pass.d_bias);
}
