//! The backward pass.

use std::array::from_fn;

use bytemuck::cast_slice;
use jax_ext_core::v1::{Backward, Sweep};
use jax_ext_core::{Array, Frame, StepFlag};
use num_traits::Zero;

use super::kernels::{Kernels, PullBack};
use super::route::{Direction, Route};
use super::steps::{MAX_TILE_STEPS, StepLanes, StepReader};
use super::{Pass, strips_of};
use crate::Threads;
use crate::memory::{Lanes, Reader, Writer, read_row};
use crate::shares::sum_rows;
use crate::state::{State, add_to};
use crate::strip::Strip;
use crate::strips::part;

/// Parameter gradients move to `f64` totals this often, so that their error does not grow with T.
const STEPS_PER_SUBTOTAL: usize = MAX_TILE_STEPS;

struct Operands<'a, 'b> {
    sweep: &'a Sweep<&'b [u8]>,
    states: &'a Array<&'b [u8]>,
    d_output: &'a Array<&'b [u8]>,
    d_final_carry: &'a Option<Array<&'b [u8]>>,
}

struct Results<'a, const I: usize, const P: usize> {
    d_inputs: [Writer<'a>; I],
    /// Each row's share of each parameter gradient.
    d_params: [Option<Writer<'a>>; P],
    d_initial_carry: Option<Writer<'a>>,
}

struct Workspace<S: State, const I: usize, const P: usize> {
    route: Route,
    step: StepLanes<S, I, P>,
    previous: Lanes<S>,
    state: Lanes<S>,
    d_output: Lanes<S>,
    d_state: Lanes<S>,
    d_inputs: [Lanes<S>; I],
    subtotals: [Lanes<S>; P],
    totals: [Lanes<S::Total>; P],
}

impl<S: State, const I: usize, const P: usize> Workspace<S, I, P> {
    fn new(frame: &Frame) -> Self {
        let zeros = Lanes::default();
        Self {
            route: Route::new(frame, Direction::Backward),
            step: StepLanes::default(),
            previous: zeros,
            state: zeros,
            d_output: zeros,
            d_state: zeros,
            d_inputs: [zeros; I],
            subtotals: [zeros; P],
            totals: [Lanes::default(); P],
        }
    }
}

impl Pass for Backward<&[u8], &mut [u8]> {
    fn run_kernels<S: State, const I: usize, const P: usize>(
        mut self,
        kernels: Kernels<S, I, P>,
        threads: &dyn Threads,
    ) {
        let sweep = &self.sweep;
        let Some(strips) = strips_of(sweep, threads) else {
            self.d_params.into_iter().flatten().for_each(|d_param| d_param.memory.fill(0));
            return;
        };
        let share_bytes = sweep.frame.rows() * sweep.frame.channels() * size_of::<S>();
        let operands = Operands {
            sweep,
            states: &self.states,
            d_output: &self.d_output,
            d_final_carry: &self.d_final_carry,
        };
        {
            let mut d_inputs: Vec<_> =
                self.d_inputs.into_iter().flat_map(|d| strips.of_blocks(d)).collect();
            let mut d_initial_carry = self.d_initial_carry.map(|array| strips.of_rows(array));
            let mut free_scratch = self.scratch.memory.chunks_exact_mut(share_bytes);
            let mut shares: [_; P] = from_fn(|param| {
                let dtype = self.d_params[param].as_ref()?.dtype;
                let shape = vec![sweep.frame.rows(), sweep.frame.channels()];
                Some(strips.of_rows(Array { dtype, shape, memory: free_scratch.next()? }))
            });
            strips.for_each(
                threads,
                || Results {
                    d_inputs: from_fn(|input| part(&mut d_inputs[input])),
                    d_params: from_fn(|param| shares[param].as_mut().map(part)),
                    d_initial_carry: d_initial_carry.as_mut().map(part),
                },
                || Workspace::new(&sweep.frame),
                |workspace, strip, results| {
                    run_strip(kernels, &operands, &strip, results, workspace)
                },
            );
        }
        let shares = self.scratch.memory.chunks_exact(share_bytes);
        for (d_param, shares) in self.d_params.iter_mut().flatten().zip(shares) {
            sum_rows::<S>(&sweep.frame, cast_slice(shares), d_param);
        }
    }
}

fn run_strip<S: State, const I: usize, const P: usize>(
    kernels: Kernels<S, I, P>,
    operands: &Operands<'_, '_>,
    strip: &Strip,
    mut results: Results<'_, I, P>,
    workspace: &mut Workspace<S, I, P>,
) {
    let (sweep, lanes) = (operands.sweep, strip.lanes());
    let reader = StepReader::new(sweep, strip, &mut workspace.step);
    let states = Reader::new(&sweep.frame, operands.states, strip);
    let d_output = Reader::new(&sweep.frame, operands.d_output, strip);
    // A step is the first to touch the state before it.
    let read = reader.tracks().chain([states.track().delayed(), d_output.track()]);
    workspace.route.start_strip(lanes, read.chain(results.d_inputs.iter().map(Writer::track)));
    read_row(&sweep.frame, operands.d_final_carry, strip, &mut workspace.d_state);
    workspace.totals.iter_mut().for_each(|totals| totals.0[..lanes].fill(Zero::zero()));

    let mut left = sweep.frame.steps();
    while left > 0 {
        let (steps, flag) = reader.tile_until(left);
        let size = steps.len() * lanes;
        left = steps.start;
        if flag == StepFlag::Padding {
            results.d_inputs.iter_mut().for_each(|d_input| d_input.clear(steps.clone()));
        } else {
            let previous = if flag == StepFlag::Continue {
                states.view(steps.start - 1..steps.end - 1, &mut workspace.previous.0[..size])
            } else {
                let carry = if flag == StepFlag::FromCarry { &sweep.initial_carry } else { &None };
                read_row(&sweep.frame, carry, strip, &mut workspace.previous);
                &workspace.previous.0[..lanes]
            };
            let mut work = PullBack {
                tile: reader.view(&steps, flag, &mut workspace.step),
                previous,
                state: states.view(steps.clone(), &mut workspace.state.0[..size]),
                d_output: d_output.view(steps.clone(), &mut workspace.d_output.0[..size]),
                d_state: &mut workspace.d_state.0[..lanes],
                d_inputs: from_fn(|_| Default::default()),
                d_params: &mut workspace.subtotals,
            };
            let d_inputs = results.d_inputs.iter_mut().zip(&mut workspace.d_inputs);
            for (view, (d_input, spare)) in work.d_inputs.iter_mut().zip(d_inputs) {
                *view = d_input.view(steps.clone(), &mut spare.0[..size]);
            }
            (kernels.pull_back)(&workspace.route, steps.clone(), &mut work);
            for (d_input, spare) in results.d_inputs.iter_mut().zip(&workspace.d_inputs) {
                d_input.commit(steps.clone(), &spare.0[..size]);
            }
        }
        if flag == StepFlag::FromNothing {
            workspace.d_state.0[..lanes].fill(S::zero());
        }
        if left % STEPS_PER_SUBTOTAL == 0 {
            for (totals, subtotals) in workspace.totals.iter_mut().zip(&mut workspace.subtotals) {
                add_to(&mut totals.0[..lanes], &subtotals.0[..lanes]);
                subtotals.0[..lanes].fill(S::zero());
            }
        }
    }

    for (writer, totals) in results.d_params.iter_mut().zip(&workspace.totals) {
        if let Some(writer) = writer {
            writer.write(0, &totals.0[..lanes]);
        }
    }
    if let Some(writer) = &mut results.d_initial_carry {
        writer.write(0, &workspace.d_state.0[..lanes]);
    }
}
