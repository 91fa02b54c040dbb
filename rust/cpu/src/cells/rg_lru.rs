//! `a = exp(-rate·σ(r))`, `h' = a·h + sqrt(1 - a²)·σ(i)·x`. A fresh step has 1 in place of the root.

use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::simd::Isa;
use crate::state::State;

/// Caps the square root's derivative.
const STEEPEST_ROOT: f64 = 1000.0;

pub struct RgLru;

/// `σ(r)`, `σ(i)`, `a` and the input's scale.
#[inline(always)]
fn gates<S: Real>(step: Step<S, 3, 1>) -> [S; 4] {
    let Step { inputs: [_, r, i], params: [rate], .. } = step;
    let (a, a_minus_one) = (-rate * r).lane_exp_and_expm1(step.isa);
    let root = (-a_minus_one * (S::one() + a)).sqrt();
    [r, i, a, if step.is_fresh { S::one() } else { root }]
}

impl<S: Real> Cell<S, 3, 1> for RgLru {
    #[inline(always)]
    fn activate([x, r, i]: [S; 3], isa: Isa) -> [S; 3] {
        [x, r.lane_sigmoid(isa), i.lane_sigmoid(isa)]
    }

    #[inline(always)]
    fn advance(step: Step<S, 3, 1>, previous: S) -> Advanced<S> {
        let [_, i, a, scale] = gates(step);
        Advanced::exposing(a.times_plus(previous, scale * i * step.inputs[0], step.isa))
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 3, 1>, previous: S, _: S, d: Advanced<S>) -> Gradients<S, 3, 1> {
        let Step { inputs: [x, ..], params: [rate], .. } = step;
        let ([r, i, a, scale], d_state, one) = (gates(step), d.state + d.output, S::one());
        let through_root = a * i * x / scale.max(S::from_f64(0.5 / STEEPEST_ROOT));
        let through_scale = if step.is_fresh { S::zero() } else { through_root };
        let (d_x, d_rate) = (scale * i * d_state, r * a * (through_scale - previous) * d_state);
        let inputs = [d_x, rate * (one - r) * d_rate, (one - i) * x * d_x];
        Gradients { previous: d.times(a, step.isa), inputs, params: [d_rate] }
    }
}
