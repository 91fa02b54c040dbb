//! `h' = σ(g)·z + (1 - σ(g))·h`.

use super::driver::{Advanced, Cell, Gradients, Step};
use crate::real::Real;
use crate::state::State;

/// With `POSITIVE`, z first becomes `z + 0.5`, or `σ(z)` below 0.
pub struct MinGru<const POSITIVE: bool>;

impl<const POSITIVE: bool> MinGru<POSITIVE> {
    /// The new value, its derivative in z, and `σ(g)`.
    #[inline(always)]
    fn gates<S: Real>(step: Step<S, 2, 0>) -> [S; 3] {
        let ([z, g], one) = (step.inputs, S::one());
        let take = g.lane_sigmoid(step.isa);
        if !POSITIVE {
            return [z, one, take];
        }
        let low = z.lane_sigmoid(step.isa);
        if z >= S::zero() {
            [z + S::from_f64(0.5), one, take]
        } else {
            [low, low * (one - low), take]
        }
    }
}

impl<S: Real, const POSITIVE: bool> Cell<S, 2, 0> for MinGru<POSITIVE> {
    #[inline(always)]
    fn advance(step: Step<S, 2, 0>, previous: S) -> Advanced<S> {
        let [value, _, take] = Self::gates(step);
        Advanced::exposing((S::one() - take).times_plus(previous, take * value, step.isa))
    }

    #[inline(always)]
    fn pull_back(step: Step<S, 2, 0>, previous: S, _: S, d: Advanced<S>) -> Gradients<S, 2, 0> {
        let ([value, slope, take], d_state) = (Self::gates(step), d.state + d.output);
        let keep = S::one() - take;
        let inputs = [take * slope * d_state, take * keep * (value - previous) * d_state];
        Gradients { previous: d.times(keep, step.isa), inputs, params: [] }
    }
}
