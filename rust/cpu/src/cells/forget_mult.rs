//! `h' = f·x + (1 - f)·h`.

use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::state::State;

pub struct ForgetMult;

impl<S: Real> Cell<S, 2, 0> for ForgetMult {
    #[inline(always)]
    fn advance(step: Step<S, 2, 0>, previous: S) -> Advanced<S> {
        let [x, f] = step.inputs;
        Advanced::exposing((S::one() - f).times_plus(previous, f * x, step.isa))
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 2, 0>, previous: S, _: S, d: Advanced<S>) -> Gradients<S, 2, 0> {
        let ([x, f], d_state) = (step.inputs, d.state + d.output);
        let inputs = [f * d_state, (x - previous) * d_state];
        Gradients { previous: d.times(S::one() - f, step.isa), inputs, params: [] }
    }
}
