//! The backward pass. One window over the pre-activation's cotangent g serves both gradients:
//! `d_x[t] = Σ w[lag]·g[t + lag]`, and `d_w[lag] += x[t]·g[t + lag]`.

use std::sync::{Mutex, PoisonError};

use jax_ext_core::Array;
use jax_ext_core::conv::{Backward, Filter};
use jax_ext_ir::Mark;

use super::operands::{Operands, Segment};
use super::totals::{Shares, Totals};
use super::window::Window;
use super::{LEAD, silu_slope, strips_of};
use crate::Threads;
use crate::elements::add_to;
use crate::memory::{Lanes, Reader, Writer, read_row};
use crate::real::Real;
use crate::simd::{Isa, vectorised};
use crate::strip::Strip;
use crate::strips::part;
use crate::tables::{self, Shared};

/// The filter's gradient moves to `f64` totals this often, so that its error does not grow with T.
const STEPS_PER_SUBTOTAL: usize = 256;

struct Call<'a, 'b> {
    filter: &'a Filter<&'b [u8]>,
    d_output: &'a Array<&'b [u8]>,
    slopes: &'a Option<Array<&'b [u8]>>,
    tables: Option<Shared<'b>>,
    recomputes: bool,
    has_carry: bool,
    wants_d_w: bool,
}

struct Results<'a> {
    d_x: Option<Writer<'a>>,
    d_initial_carry: Option<Writer<'a>>,
    d_starts: Option<Writer<'a>>,
}

struct Workspace<S, const BLOCK: usize> {
    filter: Window<S, BLOCK>,
    cotangents: Window<S, BLOCK>,
    d_filter: Window<S, BLOCK>,
    /// To recompute SiLU: the inputs that the walk is coming to, and the filter in their order.
    inputs: Window<S, BLOCK>,
    mirrored_filter: Window<S, BLOCK>,
    bias: Lanes<S>,
    g: Lanes<S>,
    spare: Lanes<S>,
}

pub fn run<S: Real, const BLOCK: usize>(
    mut backward: Backward<&[u8], &mut [u8]>,
    threads: &dyn Threads,
) {
    let (tables, written) = tables::split(backward.tables.take());
    let call = Call {
        tables,
        filter: &backward.filter,
        d_output: &backward.d_output,
        slopes: &backward.slopes,
        recomputes: backward.recomputes(),
        has_carry: backward.has_carry(),
        wants_d_w: backward.d_w.is_some(),
    };
    let taps = call.filter.taps();
    let totals = Mutex::new(Totals::new(&call.filter.frame, [backward.d_w, backward.d_bias]));
    if let Some(strips) = strips_of(call.filter, call.tables.as_ref(), threads) {
        let mut d_starts = tables::parts(&call.filter.frame, written, strips);
        let mut d_x = backward.d_x.map(|array| strips.of_steps(array));
        let mut d_carry = backward.d_initial_carry.map(|array| strips.of_slots(array, taps - 1));
        strips.for_each(
            threads,
            || Results {
                d_x: d_x.as_mut().map(part),
                d_initial_carry: d_carry.as_mut().map(part),
                d_starts: d_starts.as_mut().map(part),
            },
            || Workspace::<S, BLOCK> {
                filter: Window::new(taps),
                cotangents: Window::new(taps),
                d_filter: Window::new(taps),
                inputs: Window::new(taps),
                mirrored_filter: Window::new(taps),
                bias: Lanes::default(),
                g: Lanes::default(),
                spare: Lanes::default(),
            },
            |workspace, strip, results| {
                let shares = vectorised(
                    #[inline(always)]
                    |isa| run_strip(&call, &strip, results, workspace, isa),
                );
                totals.lock().unwrap_or_else(PoisonError::into_inner).add(strip, shares);
            },
        );
    }
    totals.into_inner().unwrap_or_else(PoisonError::into_inner).write();
}

#[inline(always)]
fn run_strip<S: Real, const BLOCK: usize>(
    call: &Call<'_, '_>,
    strip: &Strip,
    mut results: Results<'_>,
    workspace: &mut Workspace<S, BLOCK>,
    isa: Isa,
) -> Shares {
    let frame = &call.filter.frame;
    let operands = Operands::new(call.filter, call.tables.as_ref(), strip);
    let (width, taps) = (operands.width, operands.taps);
    let d_output = Reader::new(frame, call.d_output, strip);
    let slopes = call.slopes.as_ref().map(|slopes| Reader::new(frame, slopes, strip));
    workspace.start_strip(call, &operands, strip);
    let (mut d_w, mut d_bias) = (vec![0.0; taps * width], vec![0.0; width]);
    if let Some(d_carry) = &mut results.d_initial_carry {
        // No segment follows the carry of an empty row.
        d_carry.clear(0..taps - 1);
    }

    let tracks =
        [operands.x_track(), Some(d_output.track()), results.d_x.as_ref().map(Writer::track)];
    let mut walked = 0;
    for segment in operands.segments() {
        if segment.is_padding {
            results.d_x.iter_mut().for_each(|d_x| d_x.clear(segment.steps.clone()));
            continue;
        }
        workspace.start_segment(call, &operands, &segment);
        let (last, length) = (segment.steps.end - 1, segment.steps.len());
        let carried = if call.has_carry && segment.follows_carry { taps - 1 } else { 0 };
        for back in 0..length + carried {
            let destination = if back < length {
                let step = last - back;
                for track in tracks.iter().flatten() {
                    track.prefetch_step(step as isize - LEAD, width);
                }
                d_output.read(step, &mut workspace.g.0[..width]);
                if call.filter.silu {
                    workspace.pull_back_silu(&operands, &segment, step, slopes, isa);
                }
                add_to(&mut d_bias, &workspace.g.0[..width]);
                let entry = operands.entry(Mark::GivesGradient, step);
                if let Some((d_starts, entry)) = results.d_starts.as_mut().zip(entry) {
                    d_starts.write(entry, &workspace.g.0[..width]);
                }
                results.d_x.as_mut().map(|d_x| (d_x, step))
            } else {
                workspace.g.0[..width].fill(S::zero());
                results
                    .d_initial_carry
                    .as_mut()
                    .map(|d_carry| (d_carry, length + carried - 1 - back))
            };
            let Workspace { filter, cotangents, d_filter, g, spare, .. } = workspace;
            cotangents.slide(g);
            if let Some((writer, index)) = destination {
                spare.0[..width].fill(S::zero());
                cotangents.add_products(filter, spare, isa);
                writer.write(index, &spare.0[..width]);
            }
            if call.wants_d_w {
                operands.read_input(&segment, last, back, spare);
                d_filter.add_scaled(cotangents, spare, isa);
            }
            walked += 1;
            if walked % STEPS_PER_SUBTOTAL == 0 {
                workspace.flush_filter_gradient(call, width, &mut d_w);
            }
        }
    }
    workspace.flush_filter_gradient(call, width, &mut d_w);
    [d_w, d_bias]
}

impl<S: Real, const BLOCK: usize> Workspace<S, BLOCK> {
    #[inline(always)]
    fn start_strip(&mut self, call: &Call<'_, '_>, operands: &Operands<'_>, strip: &Strip) {
        operands.load_filter((0..operands.taps).rev(), &mut self.filter, &mut self.spare);
        self.d_filter.reset(operands.width);
        if call.recomputes {
            operands.load_filter(0..operands.taps, &mut self.mirrored_filter, &mut self.spare);
            read_row(&call.filter.frame, &call.filter.bias, strip, &mut self.bias);
            self.inputs.reset(operands.width);
        }
    }

    #[inline(always)]
    fn start_segment(&mut self, call: &Call<'_, '_>, operands: &Operands<'_>, segment: &Segment) {
        self.cotangents.reset(operands.width);
        if call.recomputes {
            for lag in 0..operands.taps - 1 {
                operands.read_input(segment, segment.steps.end - 1, lag, &mut self.spare);
                self.inputs.slide(&self.spare);
            }
        }
    }

    /// Multiplies `g` by SiLU's slope at `step`.
    #[inline(always)]
    fn pull_back_silu(
        &mut self,
        operands: &Operands<'_>,
        segment: &Segment,
        step: usize,
        saved: Option<Reader<'_>>,
        isa: Isa,
    ) {
        let width = operands.width;
        if let Some(saved) = saved {
            saved.read(step, &mut self.spare.0[..width]);
        } else {
            operands.read_input(segment, step, operands.taps - 1, &mut self.spare);
            self.inputs.slide(&self.spare);
            operands.start_sum(step, &self.bias, &mut self.spare);
            self.inputs.add_products(&self.mirrored_filter, &mut self.spare, isa);
            self.spare.0[..width].iter_mut().for_each(|z| *z = silu_slope(*z, isa));
        }
        self.g.0[..width].iter_mut().zip(&self.spare.0).for_each(|(g, &slope)| *g = *g * slope);
    }

    #[inline(always)]
    fn flush_filter_gradient(&mut self, call: &Call<'_, '_>, width: usize, totals: &mut [f64]) {
        let oldest = call.filter.taps() - 1;
        for (tap, totals) in totals.chunks_exact_mut(width).enumerate() {
            let lag = if call.filter.newest_first { tap } else { oldest - tap };
            self.d_filter.read(lag, &mut self.spare);
            add_to(totals, &self.spare.0);
        }
        self.d_filter.reset(width);
    }
}
