//! The exponential and its relatives in `f32`. Nothing here branches or calls, so it vectorises.

use std::f32::consts::{LN_2, LOG2_E};

use crate::simd::Isa;

/// The largest `|z|` that [`Exponential::of`] takes.
const LIMIT: f32 = 87.0;
/// Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
const ROUNDER: f32 = ((3 << 22) + 127) as f32;

/// `e / (e + 2)` with `e = expm1(2|z|)`, which keeps its relative accuracy near 0.
#[inline(always)]
pub fn tanh(z: f32, isa: Isa) -> f32 {
    const SATURATED: f32 = 10.0;
    let Exponential { scale, even, odd } = Exponential::of(2.0 * at_most(z.abs(), SATURATED), isa);
    let e = isa.mul_add(scale - 1.0, even, (scale + 1.0) * odd);
    (e / isa.mul_add(2.0, even - odd, e)).copysign(z)
}

#[inline(always)]
pub fn sigmoid(z: f32, isa: Isa) -> f32 {
    let Exponential { scale, even, odd } = Exponential::of(at_most(z, LIMIT), isa);
    let e = scale * (even + odd);
    if z < -LIMIT { 0.0 } else { e / (e + (even - odd)) }
}

/// For `z < 127`. Results near the subnormals are 0.
#[inline(always)]
pub fn exp2(z: f32, isa: Isa) -> f32 {
    const LEAST: f32 = -125.0;
    // Of r² to r⁶, fitted for the least relative error of `2^r` on [-1/2, 1/2].
    const TERMS: [f32; 5] =
        [2.402_264_8e-1, 5.550_332_5e-2, 9.618_437e-3, 1.339_887_4e-3, 1.535_336_2e-4];
    let shifted = z + ROUNDER;
    let r = z - (shifted - ROUNDER);
    // In pairs, since Horner's one long chain would leave the processor waiting.
    let (low, high) = (isa.mul_add(TERMS[0], r, LN_2), isa.mul_add(TERMS[2], r, TERMS[1]));
    let high = isa.mul_add(isa.mul_add(TERMS[4], r, TERMS[3]), r * r, high);
    let sum = isa.mul_add(isa.mul_add(high, r * r, low), r, 1.0);
    if z < LEAST { 0.0 } else { power_of_two(shifted) * sum }
}

/// For any `z`. Results within a factor of √2 of overflow are infinite.
#[inline(always)]
pub fn exp2_or_infinity(z: f32, isa: Isa) -> f32 {
    exp2(at_most(z, 128.0), isa)
}

/// Results near the subnormals are 0.
#[inline(always)]
pub fn exp(z: f32, isa: Isa) -> f32 {
    let (scale, excess, factor) = exp_in_parts(z, isa);
    if z < -LIMIT { 0.0 } else { scale * (1.0 + excess) * factor }
}

#[inline(always)]
pub fn expm1(z: f32, isa: Isa) -> f32 {
    let (scale, excess, factor) = exp_in_parts(z, isa);
    let result = if z < -LIMIT { -1.0 } else { isa.mul_add(scale, excess, scale - 1.0) * factor };
    if z == 0.0 { z } else { result }
}

/// As `scale·(1 + excess)·factor`. The factor is 1 unless the scale would overflow before the result.
#[inline(always)]
fn exp_in_parts(z: f32, isa: Isa) -> (f32, f32, f32) {
    const HELD_BACK: f32 = 2.0;
    let (reduced, factor) =
        if z > LIMIT { (at_most(z - HELD_BACK, LIMIT), 7.389_056) } else { (z, 1.0) };
    let Exponential { scale, even, odd } = Exponential::of(reduced, isa);
    (scale, (odd + odd) / (even - odd), factor)
}

/// `scale·(even + odd) / (even - odd)`: a power of two times a Padé approximant. tanh and the
/// sigmoid divide anyway, so they get the quotient for nothing.
struct Exponential {
    scale: f32,
    even: f32,
    odd: f32,
}

impl Exponential {
    #[inline(always)]
    fn of(z: f32, isa: Isa) -> Self {
        // ln 2 in two parts. The first is short, so that its product with n is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let shifted = isa.mul_add(z, LOG2_E, ROUNDER);
        let n = shifted - ROUNDER;
        let r = isa.mul_add(n, -LN_2_LOW, isa.mul_add(n, -LN_2_HIGH, z));
        Self {
            scale: power_of_two(shifted),
            even: isa.mul_add(r * r, 0.2, 2.0),
            odd: isa.mul_add(r * r, r * (1.0 / 60.0), r),
        }
    }
}

/// `2ⁿ` from `n + ROUNDER`. It must be a normal number.
#[inline(always)]
fn power_of_two(shifted: f32) -> f32 {
    f32::from_bits(shifted.to_bits() << 23)
}

/// Unlike `min`, this keeps a NaN.
#[inline(always)]
fn at_most(z: f32, limit: f32) -> f32 {
    if z > limit { limit } else { z }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISAS: [Isa; 2] = [Isa { has_fma: false }, Isa { has_fma: true }];

    fn on_each_isa(values: impl Iterator<Item = f32>) -> impl Iterator<Item = (f32, Isa)> {
        values.flat_map(|z| ISAS.map(|isa| (z, isa)))
    }

    fn every_scale(largest: f32) -> impl Iterator<Item = f32> {
        (1e-30f32.to_bits()..largest.to_bits()).step_by(997).map(f32::from_bits)
    }

    fn thousandths(range: std::ops::Range<i32>) -> impl Iterator<Item = f32> {
        range.map(|count| count as f32 / 1e3)
    }

    fn error(rounded: f32, exact: f64) -> f64 {
        (f64::from(rounded) / exact - 1.0).abs()
    }

    #[test]
    fn tanh_is_accurate_at_every_scale() {
        for (z, isa) in on_each_isa(every_scale(1e30)) {
            assert!(error(tanh(z, isa), f64::from(z).tanh()) <= 3e-7, "tanh({z})");
            assert_eq!(tanh(-z, isa), -tanh(z, isa));
        }
    }

    #[test]
    fn sigmoid_is_accurate_in_both_tails() {
        for (z, isa) in on_each_isa(thousandths(-86_000..100_000)) {
            let exact = 1.0 / (1.0 + f64::from(-z).exp());
            assert!(error(sigmoid(z, isa), exact) <= 3e-7, "sigmoid({z})");
        }
    }

    #[test]
    fn exp2_is_accurate_over_its_range() {
        for (z, isa) in on_each_isa(thousandths(-125_000..127_000)) {
            assert!(error(exp2(z, isa), f64::from(z).exp2()) <= 2e-7, "exp2({z})");
        }
    }

    #[test]
    fn exp_and_expm1_are_accurate_at_every_scale() {
        for (z, isa) in on_each_isa(every_scale(86.0).map(|z| -z)) {
            let (exp, expm1) = (exp(z, isa), expm1(z, isa));
            assert!(error(exp, f64::from(z).exp()) <= 3e-7, "exp({z})");
            assert!(error(expm1, f64::from(z).exp_m1()) <= 3e-7, "expm1({z})");
        }
    }

    #[test]
    fn exp_and_expm1_are_accurate_until_they_overflow() {
        for (z, isa) in on_each_isa(thousandths(-86_000..88_720).filter(|&z| z != 0.0)) {
            assert!(error(exp(z, isa), f64::from(z).exp()) <= 3e-7, "exp({z})");
            assert!(error(expm1(z, isa), f64::from(z).exp_m1()) <= 4e-7, "expm1({z})");
        }
        assert!([88.73, 1e9, f32::INFINITY].iter().all(|&z| exp(z, ISAS[0]) == f32::INFINITY));
    }

    #[test]
    fn special_values_are_kept() {
        let (infinity, nan) = (f32::INFINITY, f32::NAN);
        for isa in ISAS {
            assert_eq!([-infinity, 0.0, infinity].map(|z| sigmoid(z, isa)), [0.0, 0.5, 1.0]);
            assert_eq!([-infinity, 0.0, infinity].map(|z| tanh(z, isa)), [-1.0, 0.0, 1.0]);
            assert_eq!([-infinity, -200.0, 0.0].map(|z| exp2(z, isa)), [0.0, 0.0, 1.0]);
            assert_eq!((exp(-infinity, isa), expm1(-infinity, isa)), (0.0, -1.0));
            let powers = [127.0, 128.0, 1e9, infinity].map(|z| exp2_or_infinity(z, isa));
            assert_eq!(powers, [2f32.powi(127), infinity, infinity, infinity]);
            assert!(
                [sigmoid, tanh, exp2, exp2_or_infinity]
                    .iter()
                    .all(|function| function(nan, isa).is_nan())
            );
            assert!(exp(nan, isa).is_nan() && expm1(nan, isa).is_nan());
        }
    }
}
