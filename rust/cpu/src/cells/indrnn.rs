//! `h' = m·act(x + bias + u·h) + (1 - m)·h`.

use std::marker::PhantomData;

use super::activations::Activation;
use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::state::State;

pub struct IndRnn<A, const MASKED: bool, const FRACTIONAL: bool>(PhantomData<A>);

#[inline(always)]
fn candidate<A: Activation, S: Real>(step: Step<S, 1, 2>, previous: S) -> S {
    let Step { inputs: [x], params: [u, bias], .. } = step;
    A::apply(u.times_plus(previous, x + bias, step.isa), step.isa)
}

impl<S: Real, A: Activation, const MASKED: bool, const FRACTIONAL: bool> Cell<S, 1, 2>
    for IndRnn<A, MASKED, FRACTIONAL>
{
    #[inline(always)]
    fn advance(step: Step<S, 1, 2>, previous: S) -> Advanced<S> {
        let mut state = candidate::<A, S>(step, previous);
        if MASKED {
            state = (S::one() - step.mask).times_plus(previous, step.mask * state, step.isa);
        }
        Advanced::exposing(state)
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 1, 2>, previous: S, state: S, d: Advanced<S>) -> Gradients<S, 1, 2> {
        let d_state = d.state + d.output;
        // Under a binary mask the state is the candidate wherever the candidate counts.
        let value = if FRACTIONAL { candidate::<A, S>(step, previous) } else { state };
        let d_z = A::pull_back(value, if MASKED { step.mask * d_state } else { d_state });
        let mut d_previous = A::pull_back(value, d.times(step.params[0], step.isa));
        if MASKED {
            let kept = d.times(S::one() - step.mask, step.isa);
            d_previous = step.mask.times_plus(d_previous, kept, step.isa);
        }
        Gradients { previous: d_previous, inputs: [d_z], params: [d_z * previous, d_z] }
    }
}
