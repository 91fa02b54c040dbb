//! The forward pass.

use jax_ext_core::conv::{Filter, Forward};

use super::operands::Operands;
use super::window::Window;
use super::{LEAD, silu_slope, strips_of};
use crate::Threads;
use crate::memory::{Lanes, Writer, read_row};
use crate::real::Real;
use crate::simd::{Isa, vectorised};
use crate::strip::Strip;
use crate::strips::part;
use crate::tables::{self, Shared};

struct Results<'a> {
    output: Writer<'a>,
    slopes: Option<Writer<'a>>,
}

struct Workspace<S, const BLOCK: usize> {
    filter: Window<S, BLOCK>,
    inputs: Window<S, BLOCK>,
    bias: Lanes<S>,
    z: Lanes<S>,
    spare: Lanes<S>,
}

pub fn run<S: Real, const BLOCK: usize>(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let (filter, (tables, _)) = (&call.filter, tables::split(call.tables));
    let Some(strips) = strips_of(filter, tables.as_ref(), threads) else { return };
    let mut output = strips.of_steps(call.output);
    let mut slopes = call.slopes.map(|array| strips.of_steps(array));
    strips.for_each(
        threads,
        || Results { output: part(&mut output), slopes: slopes.as_mut().map(part) },
        || Workspace::<S, BLOCK> {
            filter: Window::new(filter.taps()),
            inputs: Window::new(filter.taps()),
            bias: Lanes::default(),
            z: Lanes::default(),
            spare: Lanes::default(),
        },
        |workspace, strip, results| {
            vectorised(
                #[inline(always)]
                |isa| run_strip(filter, tables.as_ref(), &strip, results, workspace, isa),
            );
        },
    );
}

#[inline(always)]
fn run_strip<S: Real, const BLOCK: usize>(
    call: &Filter<&[u8]>,
    tables: Option<&Shared<'_>>,
    strip: &Strip,
    mut results: Results<'_>,
    workspace: &mut Workspace<S, BLOCK>,
    isa: Isa,
) {
    let Workspace { filter, inputs, bias, z, spare } = workspace;
    let operands = Operands::new(call, tables, strip);
    let width = operands.width;
    operands.load_filter((0..operands.taps).rev(), filter, spare);
    read_row(&call.frame, &call.bias, strip, bias);
    inputs.reset(width);
    let tracks = [operands.x_track(), Some(results.output.track())];

    for segment in operands.segments() {
        for lag in (1..operands.taps).rev() {
            operands.read_input(&segment, segment.steps.start, lag, spare);
            inputs.slide(spare);
        }
        for step in segment.steps.clone() {
            for track in tracks.iter().flatten() {
                track.prefetch_step(step as isize + LEAD, width);
            }
            if segment.is_padding {
                z.0[..width].fill(S::zero());
            } else {
                operands.read_input(&segment, step, 0, spare);
                inputs.slide(spare);
                operands.start_sum(step, bias, z);
                inputs.add_products(filter, z, isa);
            }
            let z = &mut z.0[..width];
            if let Some(slopes) = &mut results.slopes {
                spare.0.iter_mut().zip(&*z).for_each(|(slope, &z)| *slope = silu_slope(z, isa));
                slopes.write(step, &spare.0[..width]);
            }
            if call.silu {
                z.iter_mut().for_each(|z| *z = *z * z.lane_sigmoid(isa));
            }
            results.output.write(step, z);
        }
    }
}
