//! `h' = a·h + b`.

use super::driver::{Advanced, Cell, Gradients, Step};
use crate::state::State;

pub struct LinearScan;

impl<S: State> Cell<S, 2, 0> for LinearScan {
    #[inline(always)]
    fn advance(step: Step<S, 2, 0>, previous: S) -> Advanced<S> {
        let [a, b] = step.inputs;
        Advanced::exposing(a.times_plus(previous, b, step.isa))
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 2, 0>, previous: S, _: S, d: Advanced<S>) -> Gradients<S, 2, 0> {
        let d_state = d.state + d.output;
        Gradients {
            previous: d.times(step.inputs[0], step.isa),
            inputs: [d_state * previous, d_state],
            params: [],
        }
    }
}

/// The same step, with `a` as a parameter.
pub struct ConstantScan;

#[inline(always)]
fn as_inputs<S: State>(step: Step<S, 1, 1>) -> Step<S, 2, 0> {
    let Step { inputs: [b], params: [a], mask, is_fresh, isa } = step;
    Step { inputs: [a, b], params: [], mask, is_fresh, isa }
}

impl<S: State> Cell<S, 1, 1> for ConstantScan {
    #[inline(always)]
    fn advance(step: Step<S, 1, 1>, previous: S) -> Advanced<S> {
        LinearScan::advance(as_inputs(step), previous)
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 1, 1>, previous: S, state: S, d: Advanced<S>) -> Gradients<S, 1, 1> {
        let Gradients { previous, inputs: [d_a, d_b], .. } =
            LinearScan::pull_back(as_inputs(step), previous, state, d);
        Gradients { previous, inputs: [d_b], params: [d_a] }
    }
}
