//! `F = m·σ(f)`, `c' = F·tanh(z) + (1 - F)·c`. The output is `σ(o)·c'` if there is a third input.

use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::state::State;

pub struct Qrnn<const MASKED: bool>;

impl<const MASKED: bool> Qrnn<MASKED> {
    /// `tanh(z)`, `σ(f)`, `F` and the output gate.
    #[inline(always)]
    fn gates<S: Real, const I: usize>(step: Step<S, I, 0>) -> [S; 4] {
        let f = step.inputs[1].lane_sigmoid(step.isa);
        let o = if I == 3 { step.inputs[I - 1].lane_sigmoid(step.isa) } else { S::one() };
        [step.inputs[0].lane_tanh(step.isa), f, if MASKED { step.mask * f } else { f }, o]
    }
}

impl<S: Real, const MASKED: bool, const I: usize> Cell<S, I, 0> for Qrnn<MASKED> {
    #[inline(always)]
    fn advance(step: Step<S, I, 0>, previous: S) -> Advanced<S> {
        let [z, _, forget, o] = Self::gates(step);
        let state = (S::one() - forget).times_plus(previous, forget * z, step.isa);
        Advanced { state, output: o * state }
    }

    #[inline(always)]
    fn pull_back(step: Step<S, I, 0>, previous: S, state: S, d: Advanced<S>) -> Gradients<S, I, 0> {
        let ([z, f, forget, o], one) = (Self::gates(step), S::one());
        let d_pooled = Advanced { state: d.state, output: o * d.output };
        let d_state = d_pooled.state + d_pooled.output;
        let d_gates = [
            forget * (one - z * z) * d_state,
            forget * (one - f) * (z - previous) * d_state,
            o * (one - o) * state * d.output,
        ];
        let inputs = std::array::from_fn(|block| d_gates[block]);
        Gradients { previous: d_pooled.times(one - forget, step.isa), inputs, params: [] }
    }
}
