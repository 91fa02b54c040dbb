//! A mixture's terms and their moments, relative to the largest term at each x: the *pivot*.
//!
//! Logarithms are to base 2. A term is `2^(log_height - distance²)`, with `distance = (x - mean)·scale`.

use std::f64::consts::{LN_2, TAU};

use jax_ext_core::Array;
use jax_ext_core::potential::Mixtures;

use super::LANES;
use super::batch::{Lanes, each_lane};
use crate::elements::widen;
use crate::real::Real;
use crate::simd::Isa;

/// `(x - mean) / sigma² = SLOPE_PER_DISTANCE·distance·scale`
pub const SLOPE_PER_DISTANCE: f64 = 2.0 * LN_2;
/// `sqrt(log2(e) / 2)`
const SCALE_TIMES_SIGMA: f64 = 0.849_321_800_288_019;

#[derive(Clone, Copy)]
pub struct Component<S> {
    /// In the whole mixture.
    pub index: usize,
    pub mean: S,
    pub sigma: S,
    pub scale: S,
    /// Of weight / sigma, over the largest weight and the first sigma.
    pub log_height: S,
    /// Over the largest weight.
    pub log_weight: f64,
    /// What `log_height` would be with the largest weight.
    pub log_unit_height: f64,
}

/// `SHARED` says that all components have one sigma.
pub struct Mixture<S, const SHARED: bool> {
    pub components: Vec<Component<S>>,
    pub largest_weight: f64,
    heaviest: usize,
    constant: S,
}

pub struct Pivots<S> {
    x: Lanes<S>,
    mean: Lanes<S>,
    sigma: Lanes<S>,
    scale: Lanes<S>,
    log_height: Lanes<S>,
    distance: Lanes<S>,
}

pub struct Term<S> {
    exponent: S,
    pub distance: S,
    /// `distance·scale` less the pivot's, in units of [`Mixture::slope_unit`].
    pub slope: S,
}

pub struct Moments<S> {
    pub pivots: Pivots<S>,
    pub total: Lanes<S>,
    pub mean_slope: Lanes<S>,
    slope_variance: Lanes<S>,
    mean_squared_scale: Lanes<S>,
}

impl<S: Real, const SHARED: bool> Mixture<S, SHARED> {
    pub fn new(call: &Mixtures<&[u8]>, index: usize) -> Self {
        let row = |array: &Array<&[u8]>| {
            let mut values = vec![0f64; array.shape[array.shape.len() - 1]];
            let bytes = values.len() * array.dtype.size();
            widen(array.dtype, &array.memory[index * bytes..][..bytes], &mut values);
            values
        };
        Self::of(&row(&call.weight), &row(&call.mu), &row(&call.sigma))
    }

    /// An invalid parameter makes every result NaN.
    pub fn of(weights: &[f64], means: &[f64], sigmas: &[f64]) -> Self {
        let is_valid = weights.iter().all(|&weight| weight >= 0.0)
            && sigmas.iter().all(|&sigma| sigma > 0.0)
            && weights.iter().chain(means).chain(sigmas).all(|value| value.is_finite());
        let heaviest = (0..weights.len()).max_by(|&a, &b| weights[a].total_cmp(&weights[b]));
        let heaviest = heaviest.expect("there are components");
        let largest_weight = if is_valid { weights[heaviest] } else { f64::NAN };

        let log_largest = largest_weight.log2();
        let component = |(k, &sigma): (usize, &f64)| {
            let log_weight = weights[k].log2() - log_largest;
            let log_unit_height = if SHARED { 0.0 } else { (sigmas[0] / sigma).log2() };
            Component {
                index: k,
                mean: S::from_f64(if is_valid { means[k] } else { f64::NAN }),
                sigma: S::from_f64(sigma),
                scale: S::from_f64(SCALE_TIMES_SIGMA / sigma),
                log_height: S::from_f64(log_weight + log_unit_height),
                log_weight,
                log_unit_height,
            }
        };
        Self {
            components: sigmas
                .iter()
                .cycle()
                .take(means.len())
                .enumerate()
                .map(component)
                .collect(),
            largest_weight,
            heaviest,
            constant: S::from_f64(TAU.ln() / 2.0 + sigmas[0].ln() - largest_weight.ln()),
        }
    }

    /// The same potential, where only these components matter.
    pub fn part(&self, components: Vec<Component<S>>) -> Self {
        let log_weight = |k: &usize| components[*k].log_weight;
        let heaviest = (0..components.len()).max_by(|a, b| log_weight(a).total_cmp(&log_weight(b)));
        Self { heaviest: heaviest.expect("there are components"), components, ..*self }
    }

    pub fn is_empty(&self) -> bool {
        self.largest_weight == 0.0
    }

    #[inline(always)]
    pub fn slope_unit(&self) -> S {
        if SHARED { self.components[0].scale } else { S::one() }
    }

    #[inline(always)]
    pub fn term(component: &Component<S>, pivots: &Pivots<S>, lane: usize, isa: Isa) -> Term<S> {
        let pivot_distance = pivots.distance[lane];
        let mut farther = (pivots.mean[lane] - component.mean) * component.scale;
        let (mut distance, mut slope) = (pivot_distance + farther, farther);
        if !SHARED {
            // The ratio of the two scales, less 1.
            let sharper = (pivots.sigma[lane] - component.sigma) * component.sigma.recip();
            distance = (pivots.x[lane] - component.mean) * component.scale;
            // Two forms of one difference. Each cancels badly only where the other is used.
            farther = if S::from_f64(4.0) * sharper.abs() <= S::one() {
                pivot_distance * sharper + farther
            } else {
                distance - pivot_distance
            };
            slope = farther * component.scale + pivot_distance * sharper * pivots.scale[lane];
        }
        let span = pivot_distance + pivot_distance + farther;
        let exponent = isa.mul_add(-farther, span, component.log_height - pivots.log_height[lane]);
        Term { exponent, distance, slope }
    }

    /// A component's term in every lane. Two short loops overlap more lanes than one long one.
    #[inline(always)]
    pub fn values(component: &Component<S>, pivots: &Pivots<S>, isa: Isa) -> Lanes<S> {
        // The cap leaves room for sums, and keeps a NaN.
        let cap = S::from_f64(S::MAX_EXPONENT - 48.0);
        let mut values = [S::zero(); LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            let exponent = Self::term(component, pivots, lane, isa).exponent;
            *value = if exponent > cap { cap } else { exponent };
        }
        for value in &mut values {
            *value = value.lane_exp2(isa);
        }
        values
    }

    #[inline(always)]
    fn weighted(&self) -> impl Iterator<Item = (usize, &Component<S>)> {
        self.components
            .iter()
            .enumerate()
            .filter(|(_, component)| component.log_weight != f64::NEG_INFINITY)
    }

    #[inline(always)]
    fn pivots(&self, x: Lanes<S>, isa: Isa) -> Pivots<S> {
        let start = self.components[self.heaviest];
        let mut pivots = Pivots {
            x,
            mean: [start.mean; LANES],
            sigma: [start.sigma; LANES],
            scale: [start.scale; LANES],
            log_height: [start.log_height; LANES],
            distance: each_lane(|lane| (x[lane] - start.mean) * start.scale),
        };
        for (_, &component) in self.weighted() {
            for (lane, &x) in x.iter().enumerate() {
                let is_larger = Self::term(&component, &pivots, lane, isa).exponent > S::zero();
                let update = |old: &mut S, new| *old = if is_larger { new } else { *old };
                update(&mut pivots.mean[lane], component.mean);
                update(&mut pivots.log_height[lane], component.log_height);
                update(&mut pivots.distance[lane], (x - component.mean) * component.scale);
                if !SHARED {
                    update(&mut pivots.sigma[lane], component.sigma);
                    update(&mut pivots.scale[lane], component.scale);
                }
            }
        }
        pivots
    }

    /// The compiler drops the sums that a caller leaves unused. `kept` gets the values of the
    /// components that have weight, as far as it has room.
    #[inline(always)]
    pub fn moments(&self, x: Lanes<S>, kept: &mut [Lanes<S>], isa: Isa) -> Moments<S> {
        let pivots = self.pivots(x, isa);
        let [mut total, mut first, mut second, mut squared_scales] = [[S::zero(); LANES]; 4];
        for (index, &component) in self.weighted() {
            let values = Self::values(&component, &pivots, isa);
            if let Some(kept) = kept.get_mut(index) {
                *kept = values;
            }
            for (lane, &value) in values.iter().enumerate() {
                let term = Self::term(&component, &pivots, lane, isa);
                total[lane] = total[lane] + value;
                first[lane] = first[lane] + value * term.slope;
                second[lane] = isa.mul_add(value * term.slope, term.slope, second[lane]);
                if !SHARED {
                    squared_scales[lane] =
                        squared_scales[lane] + value * component.scale * component.scale;
                }
            }
        }
        let mean_slope = each_lane(|lane| first[lane] / total[lane]);
        Moments {
            slope_variance: each_lane(|lane| second[lane] / total[lane] - mean_slope[lane].powi(2)),
            mean_squared_scale: each_lane(|lane| {
                if SHARED { pivots.scale[lane].powi(2) } else { squared_scales[lane] / total[lane] }
            }),
            pivots,
            total,
            mean_slope,
        }
    }

    #[inline(always)]
    pub fn f(&self, at: &Moments<S>, lane: usize) -> S {
        let (ln_2, distance) = (S::from_f64(LN_2), at.pivots.distance[lane]);
        let nearest = ln_2 * distance * distance + self.constant;
        let rest = ln_2 * at.pivots.log_height[lane] + at.total[lane].ln();
        if nearest.is_infinite() { nearest } else { nearest - rest }
    }

    #[inline(always)]
    pub fn f_prime(&self, at: &Moments<S>, lane: usize) -> S {
        let of_pivot = at.pivots.distance[lane] * at.pivots.scale[lane];
        S::from_f64(SLOPE_PER_DISTANCE) * (of_pivot + at.mean_slope[lane] * self.slope_unit())
    }

    #[inline(always)]
    pub fn f_double_prime(&self, at: &Moments<S>, lane: usize) -> S {
        let (factor, unit) = (S::from_f64(SLOPE_PER_DISTANCE), self.slope_unit());
        factor * (at.mean_squared_scale[lane] - factor * at.slope_variance[lane] * unit * unit)
    }
}
