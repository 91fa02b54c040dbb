//! Bounds the error of interpolating, from the parameters alone. Sampling a piece would miss a
//! narrow component between its nodes, and says nothing about the parameters' gradients.
//!
//! A function that is analytic and bounded on a disc of `radius` half-widths is interpolated at 8
//! Chebyshev nodes to about `(2·radius)⁻⁸`. Every term is analytic. So their sum's logarithm is,
//! and each term's share of it, as long as the sum stays away from 0.

use std::f64::consts::LN_2;

use super::Functions;
use super::grid::Span;
use super::polynomial::NODES;
use crate::potential::mixture::{Component, Mixture};
use crate::real::Real;

/// How far the sum may move on the disc, once its trend is divided out, from the 1 at its centre.
const MOST_DRIFT: f64 = 0.7;
/// How much one term's logarithm may change on the disc, for its own gradients to stay accurate.
const MOST_CHANGE: f64 = 5.0;
/// The bits by which a weightless term may pass the pivot. Larger ones may be capped.
const MOST_LEVEL: f64 = 64.0;

/// Where the error is about a unit of rounding: 4 for `f32`.
pub fn radius<S: Real>() -> f64 {
    ((1.0 - log_epsilon::<S>()) / NODES.len() as f64 - 1.0).exp2()
}

fn log_epsilon<S: Real>() -> f64 {
    S::epsilon().to_f64().expect("it is a float").log2()
}

/// The base-2 logarithm of a term over the pivot's, as a quadratic in the place t within a span.
/// It takes the largest weight, so as to cover the gradient of the component's own.
struct Ratio {
    level: f64,
    slope: f64,
    curvature: f64,
}

impl Ratio {
    fn most(&self) -> f64 {
        self.level + self.slope.abs() + self.curvature.max(0.0)
    }

    fn least(&self) -> f64 {
        self.level - self.slope.abs() + self.curvature.min(0.0)
    }
}

/// The components that are above rounding somewhere in `span`, and their ratios.
fn relevant<S: Real, const SHARED: bool>(
    mixture: &Mixture<S, SHARED>,
    span: Span,
    functions: Functions,
) -> impl Iterator<Item = (&Component<S>, Ratio)> {
    let line = move |component: &Component<S>| {
        let [mean, scale]: [f64; 2] = [component.mean.as_(), component.scale.as_()];
        ((span.centre - mean) * scale, span.half * scale)
    };
    let level =
        move |each: &Component<S>| each.log_weight + each.log_unit_height - line(each).0.powi(2);
    let pivot = mixture.components.iter().max_by(|a, b| level(a).total_cmp(&level(b)));
    let pivot = pivot.expect("there are components");
    let (pivot_distance, pivot_rate) = line(pivot);
    let pivot_level = level(pivot);
    let ratios = mixture.components.iter().map(move |component| {
        let (distance, rate) = line(component);
        let ratio = Ratio {
            level: component.log_unit_height - distance.powi(2) - pivot_level,
            slope: 2.0 * (pivot_distance * pivot_rate - distance * rate),
            curvature: pivot_rate.powi(2) - rate.powi(2),
        };
        (component, ratio)
    });
    // The pivot and its like cancel in the weights' gradients of f', which leaves the runner-up.
    let yardstick = match functions {
        Functions::Values => 0.0,
        Functions::Slopes => (ratios.clone().filter(|(component, _)| !are_alike(component, pivot)))
            .map(|(component, ratio)| ratio.least() + component.log_weight)
            .fold(f64::NEG_INFINITY, f64::max)
            .min(0.0),
    };
    ratios.filter(move |(component, ratio)| {
        // A term enters f'' times the square of its slope, which a narrow component makes large.
        let sharpness = 2.0 * (component.log_unit_height - pivot.log_unit_height).max(0.0) + 5.0;
        let is_negligible = ratio.most() + sharpness <= yardstick + log_epsilon::<S>();
        !is_negligible
    })
}

fn are_alike<S: Real>(a: &Component<S>, b: &Component<S>) -> bool {
    (a.mean - b.mean).abs() + (a.sigma - b.sigma).abs() < b.sigma / S::from_f64(16.0)
}

/// The part of a mixture that matters in `span`.
pub fn near<S: Real, const SHARED: bool>(
    mixture: &Mixture<S, SHARED>,
    span: Span,
    functions: Functions,
) -> Mixture<S, SHARED> {
    mixture.part(relevant(mixture, span, functions).map(|(component, _)| *component).collect())
}

pub fn suits_a_polynomial<S: Real, const SHARED: bool>(
    mixture: &Mixture<S, SHARED>,
    span: Span,
    functions: Functions,
) -> bool {
    let terms: Vec<(f64, Ratio)> = relevant(mixture, span, functions)
        .map(|(component, ratio)| ((ratio.level + component.log_weight).exp2(), ratio))
        .collect();
    let total: f64 = terms.iter().map(|(value, _)| value).sum();
    let trend = terms.iter().map(|(value, ratio)| value * ratio.slope).sum::<f64>() / total;
    let (radius, mut drift) = (radius::<S>(), 0.0);
    for (value, ratio) in &terms {
        let linear = LN_2 * radius * (ratio.slope - trend).abs();
        let change = linear + LN_2 * radius.powi(2) * ratio.curvature.abs();
        if change > MOST_CHANGE || ratio.most() > MOST_LEVEL {
            return false;
        }
        // The linear parts cancel, since the trend is their mean.
        drift += value * (change.exp() - 1.0 - linear);
    }
    drift / total <= MOST_DRIFT
}
