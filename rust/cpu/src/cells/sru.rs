//! `F = σ(f + v_f·c + bias_f)`, `R = σ(r + v_r·c + bias_r)`, `c' = F·c + (1 - F)·z`.
//! The output is `R·act(c') + (1 - R)·skip`.

use std::marker::PhantomData;

use super::activations::Activation;
use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::state::State;

pub struct Sru<A>(PhantomData<A>);

/// `1 - F`, which keeps its digits where memory is long, and `R`.
#[inline(always)]
fn gates<S: Real>(step: Step<S, 4, 4>, previous: S) -> [S; 2] {
    let Step { inputs: [_, f, r, _], params: [v_f, v_r, bias_f, bias_r], .. } = step;
    [
        (-(f + bias_f + v_f * previous)).lane_sigmoid(step.isa),
        (r + bias_r + v_r * previous).lane_sigmoid(step.isa),
    ]
}

impl<S: Real, A: Activation> Cell<S, 4, 4> for Sru<A> {
    #[inline(always)]
    fn advance(step: Step<S, 4, 4>, previous: S) -> Advanced<S> {
        let ([z, .., skip], [take, reset], one) = (step.inputs, gates(step, previous), S::one());
        let state = (one - take).times_plus(previous, take * z, step.isa);
        Advanced { state, output: reset * A::apply(state, step.isa) + (one - reset) * skip }
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 4, 4>, previous: S, state: S, d: Advanced<S>) -> Gradients<S, 4, 4> {
        let Step { inputs: [z, .., skip], params: [v_f, v_r, ..], .. } = step;
        let ([take, reset], value, one) =
            (gates(step, previous), A::apply(state, step.isa), S::one());
        let through_output = A::pull_back(value, reset * d.output);
        let d_state = d.state + through_output;
        let d_f = take * (one - take) * (previous - z) * d_state;
        let d_r = reset * (one - reset) * (value - skip) * d.output;
        let rest = (one - take) * through_output + v_f * d_f + v_r * d_r;
        Gradients {
            previous: (one - take).times_plus(d.state, rest, step.isa),
            inputs: [take * d_state, d_f, d_r, (one - reset) * d.output],
            params: [d_f * previous, d_r * previous, d_f, d_r],
        }
    }
}
