//! The forward pass.

use jax_ext_core::selective::{Forward, Selective};

use super::lanes::{Block, by_lane, read, zeros};
use super::slice::{MAX_STEPS, Slices};
use super::strips_of;
use crate::Threads;
use crate::memory::Writer;
use crate::real::Real;
use crate::simd::{Isa, vectorised};
use crate::strip::Strip;
use crate::strips::part;
use crate::tables::{self, Shared};

struct Results<'a> {
    output: Option<Writer<'a>>,
    final_carry: Option<Writer<'a>>,
    saved: Option<Writer<'a>>,
    ends: Option<Writer<'a>>,
}

pub fn run<S: Real, const L: usize>(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let (scan, time_axis) = (&call.scan, call.scan.frame.time_axis);
    let (tables, written) = tables::split(call.tables);
    let Some(strips) = strips_of(scan, threads) else { return };
    let mut output = call.output.map(|array| strips.of_steps(array));
    let [mut final_carry, mut saved] = [call.final_carry, call.saved].map(|array| {
        array.map(|array| {
            let slots = array.shape[time_axis];
            strips.of_slots(array, slots)
        })
    });
    let mut ends = tables::parts(&scan.frame, written, strips);
    strips.for_each(
        threads,
        || Results {
            output: output.as_mut().map(part),
            final_carry: final_carry.as_mut().map(part),
            saved: saved.as_mut().map(part),
            ends: ends.as_mut().map(part),
        },
        || (),
        |(), strip, results| {
            vectorised(
                #[inline(always)]
                |isa| run_strip::<S, L>(scan, tables.as_ref(), &strip, results, isa),
            );
        },
    );
}

#[inline(always)]
fn run_strip<S: Real, const L: usize>(
    scan: &Selective<&[u8]>,
    tables: Option<&Shared<'_>>,
    strip: &Strip,
    mut results: Results<'_>,
    isa: Isa,
) {
    let mut slices = Slices::<S, L>::new(scan, tables, strip);
    let mut states = slices.states_in(scan.initial_carry.as_ref());
    let (count, width) = (states.len(), slices.width);
    for slice in 0..slices.count() {
        let all = slices.load(slice, 1, isa);
        let mut readings = [zeros::<S, L>(); MAX_STEPS];
        for (index, (carried, rate)) in states.iter_mut().zip(&slices.rates).enumerate() {
            if let Some(saved) = results.saved.as_mut().filter(|_| slice > 0) {
                saved.write((slice - 1) * count + index, &carried[..width]);
            }
            let mut state = *carried;
            for (turn, (step, reading)) in slices.steps.iter().zip(&mut readings).enumerate() {
                let (b, c) = (slices.b[turn * count + index], slices.c[turn * count + index]);
                if step.restarts {
                    state = slices.start(step, index);
                }
                state = step.advance(&state, &step.decay(rate, isa), b, isa);
                *reading = by_lane(|lane| isa.mul_add(c, state[lane], reading[lane]));
                if let Some((entry, ends)) = step.written.zip(results.ends.as_mut()) {
                    ends.write(entry * count + index, &{ state }[..width]);
                }
            }
            *carried = state;
        }

        let Some(output) = &mut results.output else { continue };
        if slices.steps.len() < all.len() {
            output.clear(all);
        }
        for (step, reading) in slices.steps.iter().zip(&readings) {
            let mut y: Block<S, L> =
                by_lane(|lane| isa.mul_add(slices.skip[lane], step.x[lane], reading[lane]));
            if slices.z.is_some() {
                let z = read::<S, L>(slices.z.as_ref(), step.index, width);
                y = by_lane(
                    #[inline(always)]
                    |lane| y[lane] * (z[lane] * z[lane].lane_sigmoid(isa)),
                );
            }
            output.write(step.index, &y[..width]);
        }
    }
    if let Some(final_carry) = &mut results.final_carry {
        states.iter().enumerate().for_each(|(at, state)| final_carry.write(at, &state[..width]));
    }
}
