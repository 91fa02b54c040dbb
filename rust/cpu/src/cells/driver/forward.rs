//! The forward pass.

use jax_ext_core::StepFlag;
use jax_ext_core::v1::{Forward, Sweep};

use super::kernels::{Advance, Kernels};
use super::route::{Direction, Route};
use super::steps::{StepLanes, StepReader};
use super::{Pass, strips_of};
use crate::Threads;
use crate::memory::{Lanes, Writer, read_row};
use crate::state::State;
use crate::strip::Strip;
use crate::strips::part;

struct Results<'a> {
    output: Writer<'a>,
    states: Option<Writer<'a>>,
    final_carry: Option<Writer<'a>>,
}

struct Workspace<S, const I: usize, const P: usize> {
    route: Route,
    step: StepLanes<S, I, P>,
    state: Lanes<S>,
    output: Lanes<S>,
    states: Lanes<S>,
}

impl Pass for Forward<&[u8], &mut [u8]> {
    fn run_kernels<S: State, const I: usize, const P: usize>(
        self,
        kernels: Kernels<S, I, P>,
        threads: &dyn Threads,
    ) {
        let sweep = &self.sweep;
        let Some(strips) = strips_of(sweep, threads) else { return };
        let mut output = strips.of_steps(self.output);
        let mut states = self.states.map(|array| strips.of_steps(array));
        let mut final_carry = self.final_carry.map(|array| strips.of_rows(array));
        strips.for_each(
            threads,
            || Results {
                output: part(&mut output),
                states: states.as_mut().map(part),
                final_carry: final_carry.as_mut().map(part),
            },
            || Workspace {
                route: Route::new(&sweep.frame, Direction::Forward),
                step: StepLanes::default(),
                state: Lanes::default(),
                output: Lanes::default(),
                states: Lanes::default(),
            },
            |workspace, strip, results| run_strip(kernels, sweep, &strip, results, workspace),
        );
    }
}

fn run_strip<S: State, const I: usize, const P: usize>(
    kernels: Kernels<S, I, P>,
    sweep: &Sweep<&[u8]>,
    strip: &Strip,
    mut results: Results<'_>,
    workspace: &mut Workspace<S, I, P>,
) {
    let lanes = strip.lanes();
    let reader = StepReader::new(sweep, strip, &mut workspace.step);
    let written = [&results.output].into_iter().chain(&results.states);
    workspace.route.start_strip(lanes, reader.tracks().chain(written.map(Writer::track)));
    read_row(&sweep.frame, &sweep.initial_carry, strip, &mut workspace.state);
    let state = &mut workspace.state.0[..lanes];

    let mut next = 0;
    while next < sweep.frame.steps() {
        let (steps, flag) = reader.tile_from(next, sweep.frame.steps());
        next = steps.end;
        if flag == StepFlag::Padding {
            results.output.clear(steps.clone());
            results.states.iter_mut().for_each(|states| states.clear(steps.clone()));
            continue;
        }
        if flag == StepFlag::FromNothing {
            state.fill(S::zero());
        }
        let size = steps.len() * lanes;
        let (output, states) = (&mut workspace.output.0[..size], &mut workspace.states.0[..size]);
        let mut work = Advance {
            tile: reader.view(&steps, flag, &mut workspace.step),
            state,
            output: results.output.view(steps.clone(), output),
            states: results.states.as_mut().map(|writer| writer.view(steps.clone(), states)),
        };
        (kernels.advance)(&workspace.route, steps.clone(), &mut work);
        results.output.commit(steps.clone(), output);
        results.states.iter_mut().for_each(|writer| writer.commit(steps.clone(), states));
    }

    if let Some(final_carry) = &mut results.final_carry {
        final_carry.write(0, state);
    }
}
