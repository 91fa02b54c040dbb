//! The backward pass. Each slice recomputes its states from the saved ones.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use jax_ext_core::Array;
use jax_ext_core::selective::{Backward, Selective};

use super::lanes::{Block, by_lane, dot, read, zeros};
use super::shares::{Shares, each_share, sum_over_channels, sum_over_rows};
use super::slice::{MAX_STEPS, Slices};
use super::strips_of;
use crate::Threads;
use crate::elements::add_to;
use crate::memory::{Reader, Writer};
use crate::real::Real;
use crate::simd::{Isa, vectorised};
use crate::strip::Strip;
use crate::strips::part;
use crate::tables::{self, Shared};

#[derive(Clone, Copy)]
struct Operands<'a> {
    scan: &'a Selective<&'a [u8]>,
    saved: &'a Array<&'a [u8]>,
    d_output: Option<&'a Array<&'a [u8]>>,
    d_final_carry: Option<&'a Array<&'a [u8]>>,
    tables: Option<&'a Shared<'a>>,
}

/// The cotangents of the tables.
struct Cotangents<'r, 'w> {
    d_ends: Option<Reader<'r>>,
    d_starts: Option<Writer<'w>>,
}

struct Results<'a, S> {
    /// Of `x`, `delta` and `z`.
    of_steps: [Option<Writer<'a>>; 3],
    d_initial_carry: Option<Writer<'a>>,
    d_starts: Option<Writer<'a>>,
    shares: Shares<'a, S>,
}

/// What a slice's states share, for each of its valid steps. A reading is `Σ c·h`.
#[derive(Clone, Copy)]
struct Sums<S, const L: usize> {
    reading: Block<S, L>,
    d_reading: Block<S, L>,
    d_drive: Block<S, L>,
    /// Δ's gradient through the decays, over ln 2.
    d_decay: Block<S, L>,
    /// z's gradient, over the output before its gate.
    d_gate: Block<S, L>,
}

pub fn run<S: Real, const L: usize>(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let (scan, scratch) = (&call.scan, cast_slice_mut::<_, S>(call.scratch.memory));
    let (tables, written) = tables::split(call.tables);
    if let Some(strips) = strips_of(scan, threads) {
        let (d_output, d_final_carry) = (call.d_output.as_ref(), call.d_final_carry.as_ref());
        let operands =
            Operands { scan, saved: &call.saved, d_output, d_final_carry, tables: tables.as_ref() };
        let mut d_starts = tables::parts(&scan.frame, written, strips);
        let mut of_steps =
            [call.d_x, call.d_delta, call.d_z].map(|array| array.map(|x| strips.of_steps(x)));
        let mut d_initial_carry = call.d_initial_carry.map(|x| strips.of_slots(x, scan.states()));
        let mut shares = each_share(scan, scratch);
        strips.for_each(
            threads,
            || Results {
                of_steps: of_steps.each_mut().map(|parts| parts.as_mut().map(part)),
                d_initial_carry: d_initial_carry.as_mut().map(part),
                d_starts: d_starts.as_mut().map(part),
                shares: shares.next().expect("each strip has its shares"),
            },
            || (),
            |(), strip, results| {
                vectorised(
                    #[inline(always)]
                    |isa| run_strip::<S, L>(operands, &strip, results, isa),
                );
            },
        );
    }
    for (which, gradient) in [call.d_b, call.d_c].into_iter().enumerate() {
        gradient.into_iter().for_each(|x| sum_over_channels(scan, scratch, which, x));
    }
    for (which, gradient) in [call.d_a, call.d_d, call.d_delta_bias].into_iter().enumerate() {
        gradient.into_iter().for_each(|x| sum_over_rows(scan, scratch, which, x));
    }
}

#[inline(always)]
fn run_strip<S: Real, const L: usize>(
    given: Operands<'_>,
    strip: &Strip,
    mut results: Results<'_, S>,
    isa: Isa,
) {
    let scan = given.scan;
    let mut slices = Slices::<S, L>::new(scan, given.tables, strip);
    let d_ends = slices.by_state(given.tables.and_then(|tables| tables.d_ends[0].as_ref()));
    let mut tables = Cotangents { d_ends, d_starts: results.d_starts.take() };
    let (count, width) = (scan.states(), slices.width);
    let d_output = given.d_output.map(|array| Reader::new(&scan.frame, array, strip));
    let (saved, start) =
        (slices.by_state(Some(given.saved)), slices.by_state(scan.initial_carry.as_ref()));
    let mut adjoints = slices.states_in(given.d_final_carry);
    // Of `a`'s states, then of `d` and `delta_bias`.
    let mut totals = vec![zeros::<f64, L>(); count + 2];
    let blank = zeros();
    let mut sums =
        [Sums { reading: blank, d_reading: blank, d_drive: blank, d_decay: blank, d_gate: blank };
            MAX_STEPS];
    let mut history = [[blank; 2]; MAX_STEPS];

    for slice in (0..slices.count()).rev() {
        let all = slices.load(slice, -1, isa);
        if slices.steps.len() < all.len() {
            results.clear(all, count);
        }
        prepare(&slices, d_output.as_ref(), &mut sums, isa);
        for (index, (adjoint, total)) in adjoints.iter_mut().zip(&mut totals).enumerate() {
            let state = match slice {
                0 => read(start.as_ref(), index, width),
                _ => read(saved.as_ref(), (slice - 1) * count + index, width),
            };
            let [d_b, d_c] = &mut results.shares.of_steps;
            recompute(&slices, index, state, &mut sums, &mut history, d_c, isa);
            let of_state = (index, adjoint, &history[..]);
            add_to(total, &pull_back(&slices, of_state, &mut sums, d_b, &mut tables, isa));
        }
        let terms = finish(&slices, scan.softplus, &sums, &mut results.of_steps, isa);
        totals[count..].iter_mut().zip(&terms).for_each(|(total, terms)| add_to(total, terms));
    }

    let sums = totals.iter().flat_map(|total| &total[..width]);
    let shares = results.shares.of_params.into_iter().flatten();
    shares.zip(sums).for_each(|(share, &sum)| *share = S::from_f64(sum));
    if let Some(d_initial_carry) = &mut results.d_initial_carry {
        adjoints.iter().enumerate().for_each(|(at, x)| d_initial_carry.write(at, &x[..width]));
    }
}

impl<S: Real> Results<'_, S> {
    fn clear(&mut self, steps: Range<usize>, states: usize) {
        self.of_steps.iter_mut().flatten().for_each(|writer| writer.clear(steps.clone()));
        for share in &mut self.shares.of_steps {
            share[steps.start * states..steps.end * states].fill(S::zero());
        }
    }
}

#[inline(always)]
fn prepare<S: Real, const L: usize>(
    slices: &Slices<'_, S, L>,
    d_output: Option<&Reader<'_>>,
    sums: &mut [Sums<S, L>],
    isa: Isa,
) {
    for (step, sums) in slices.steps.iter().zip(sums) {
        let d_y = read::<S, L>(d_output, step.index, slices.width);
        if let Some(reader) = d_output {
            reader.track().prefetch_step(step.index as isize - MAX_STEPS as isize, slices.width);
        }
        (sums.reading, sums.d_drive, sums.d_decay) = (zeros(), zeros(), zeros());
        sums.d_reading = d_y;
        if slices.z.is_some() {
            let z = read::<S, L>(slices.z.as_ref(), step.index, slices.width);
            for lane in 0..z.len() {
                let gate = z[lane].lane_sigmoid(isa);
                sums.d_reading[lane] = d_y[lane] * (z[lane] * gate);
                sums.d_gate[lane] = d_y[lane] * gate * (S::one() + z[lane] * (S::one() - gate));
            }
        }
    }
}

/// Fills `history` with each step's decay and the state before it.
#[inline(always)]
fn recompute<S: Real, const L: usize>(
    slices: &Slices<'_, S, L>,
    index: usize,
    mut state: Block<S, L>,
    sums: &mut [Sums<S, L>],
    history: &mut [[Block<S, L>; 2]],
    d_c: &mut [S],
    isa: Isa,
) {
    let (rate, count) = (&slices.rates[index], slices.rates.len());
    for (turn, ((step, sums), kept)) in slices.steps.iter().zip(sums).zip(history).enumerate() {
        let (b, c) = (slices.b[turn * count + index], slices.c[turn * count + index]);
        if step.restarts {
            state = slices.start(step, index);
        }
        let decay = step.decay(rate, isa);
        *kept = [decay, state];
        state = step.advance(&state, &decay, b, isa);
        sums.reading = by_lane(|lane| isa.mul_add(c, state[lane], sums.reading[lane]));
        d_c[step.index * count + index] = dot(&state, &sums.d_reading, isa);
    }
}

/// Returns the slice's terms of `a`'s gradient.
#[inline(always)]
fn pull_back<S: Real, const L: usize>(
    slices: &Slices<'_, S, L>,
    (index, carried, history): (usize, &mut Block<S, L>, &[[Block<S, L>; 2]]),
    sums: &mut [Sums<S, L>],
    d_b: &mut [S],
    tables: &mut Cotangents<'_, '_>,
    isa: Isa,
) -> Block<S, L> {
    let (rate, count) = (&slices.rates[index], slices.rates.len());
    let (mut adjoint, mut d_a) = (*carried, zeros());
    for (turn, step) in slices.steps.iter().enumerate().rev() {
        let (b, c) = (slices.b[turn * count + index], slices.c[turn * count + index]);
        let (sums, [decay, before]) = (&mut sums[turn], &history[turn]);
        if let Some(entry) = step.d_end {
            adjoint = read(tables.d_ends.as_ref(), entry * count + index, slices.width);
        }
        adjoint = by_lane(|lane| isa.mul_add(c, sums.d_reading[lane], adjoint[lane]));
        sums.d_drive = by_lane(|lane| isa.mul_add(b, adjoint[lane], sums.d_drive[lane]));
        d_b[step.index * count + index] = dot(&adjoint, &step.drive, isa);
        adjoint = by_lane(|lane| adjoint[lane] * decay[lane]);
        let d_exponent: Block<S, L> = by_lane(|lane| adjoint[lane] * before[lane]);
        d_a = by_lane(|lane| isa.mul_add(d_exponent[lane], step.delta[lane], d_a[lane]));
        sums.d_decay =
            by_lane(|lane| isa.mul_add(d_exponent[lane], rate[lane], sums.d_decay[lane]));
        if step.restarts {
            if let Some((entry, d_starts)) = step.written.zip(tables.d_starts.as_mut()) {
                d_starts.write(entry * count + index, &{ adjoint }[..slices.width]);
            }
            adjoint = zeros();
        }
    }
    *carried = adjoint;
    d_a
}

/// Writes the steps' gradients, and returns their terms of those of `d` and `delta_bias`.
#[inline(always)]
fn finish<S: Real, const L: usize>(
    slices: &Slices<'_, S, L>,
    softplus: bool,
    sums: &[Sums<S, L>],
    writers: &mut [Option<Writer<'_>>; 3],
    isa: Isa,
) -> [Block<S, L>; 2] {
    let (skip, ln_2) = (&slices.skip, S::from_f64(std::f64::consts::LN_2));
    let (mut d_skip, mut d_bias) = (zeros(), zeros::<S, L>());
    for (step, sums) in slices.steps.iter().zip(sums) {
        let Sums { reading, d_reading, d_drive, d_decay, d_gate } = sums;
        let d_x: Block<S, L> =
            by_lane(|lane| step.delta[lane] * d_drive[lane] + skip[lane] * d_reading[lane]);
        let d_z: Block<S, L> =
            by_lane(|lane| d_gate[lane] * (reading[lane] + skip[lane] * step.x[lane]));
        let mut d_delta: Block<S, L> =
            by_lane(|lane| step.x[lane] * d_drive[lane] + ln_2 * d_decay[lane]);
        if softplus {
            d_delta = by_lane(
                #[inline(always)]
                |lane| d_delta[lane] * step.logit[lane].lane_sigmoid(isa),
            );
        }
        d_skip = by_lane(|lane| isa.mul_add(d_reading[lane], step.x[lane], d_skip[lane]));
        d_bias = by_lane(|lane| d_bias[lane] + d_delta[lane]);
        for (writer, values) in writers.iter_mut().zip([&d_x, &d_delta, &d_z]) {
            writer.iter_mut().for_each(|x| x.write(step.index, &values[..slices.width]));
        }
    }
    [d_skip, d_bias]
}
