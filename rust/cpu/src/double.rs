//! The exponential and its relatives in `f64`. Nothing here branches or calls, so it vectorises.

use std::f64::consts::{LN_2, LOG2_E};

use crate::simd::Isa;

/// Past this, every result has overflowed or underflowed.
const LIMIT: f64 = 750.0;
/// Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
const ROUNDER: f64 = ((3u64 << 51) + 1023) as f64;

#[inline(always)]
pub fn exp(z: f64, isa: Isa) -> f64 {
    let (n, r) = reduced(z.clamp(-LIMIT, LIMIT), isa);
    scaled(1.0 + small_expm1(r, isa), n)
}

#[inline(always)]
pub fn exp2(z: f64, isa: Isa) -> f64 {
    let z = z.clamp(-LIMIT * LOG2_E, LIMIT * LOG2_E);
    let n = rounded(z);
    scaled(1.0 + small_expm1((z - n) * LN_2, isa), n)
}

/// `e / (e + 2)` with `e = expm1(2|z|)`, which keeps its relative accuracy near 0.
#[inline(always)]
pub fn tanh(z: f64, isa: Isa) -> f64 {
    const SATURATED: f64 = 20.0;
    let (n, r) = reduced(2.0 * z.abs().clamp(0.0, SATURATED), isa);
    let e = isa.mul_add(power_of_two(n), small_expm1(r, isa), power_of_two(n) - 1.0);
    (e / (e + 2.0)).copysign(z)
}

#[inline(always)]
pub fn sigmoid(z: f64, isa: Isa) -> f64 {
    1.0 / (1.0 + exp(-z, isa))
}

/// `z` as `n·ln 2 + r`.
#[inline(always)]
fn reduced(z: f64, isa: Isa) -> (f64, f64) {
    // ln 2 in two parts. The first is short, so that its product with n is exact.
    const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xfff);
    const LN_2_LOW: f64 = LN_2 - LN_2_HIGH + 2.319_046_813_846_299_6e-17;
    let n = rounded(z * LOG2_E);
    (n, isa.mul_add(n, -LN_2_LOW, isa.mul_add(n, -LN_2_HIGH, z)))
}

/// Taylor's series to r¹³, for `|r| ≤ ln 2 / 2`. Even and odd terms make two short chains.
#[inline(always)]
fn small_expm1(r: f64, isa: Isa) -> f64 {
    const TERMS: [f64; 14] = {
        let (mut terms, mut power) = ([1.0; 14], 1);
        while power < terms.len() {
            terms[power] = terms[power - 1] / power as f64;
            power += 1;
        }
        terms
    };
    let (square, mut even, mut odd) = (r * r, TERMS[12], TERMS[13]);
    for power in [10, 8, 6, 4, 2] {
        (even, odd) =
            (isa.mul_add(even, square, TERMS[power]), isa.mul_add(odd, square, TERMS[power + 1]));
    }
    isa.mul_add(isa.mul_add(odd, r, even), square, r)
}

/// `value·2ⁿ`, in two steps, since `2ⁿ` itself may be out of range.
#[inline(always)]
fn scaled(value: f64, n: f64) -> f64 {
    let half = rounded(n / 2.0);
    value * power_of_two(half) * power_of_two(n - half)
}

#[inline(always)]
fn rounded(z: f64) -> f64 {
    z + ROUNDER - ROUNDER
}

#[inline(always)]
fn power_of_two(n: f64) -> f64 {
    f64::from_bits((n + ROUNDER).to_bits() << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pair = (fn(f64, Isa) -> f64, fn(f64) -> f64);
    const PAIRS: [Pair; 4] = [
        (exp, f64::exp),
        (exp2, f64::exp2),
        (tanh, f64::tanh),
        (sigmoid, |z| 1.0 / (1.0 + (-z).exp())),
    ];

    #[test]
    fn they_agree_with_the_standard_library_at_every_scale() {
        let scales = (0..f64::INFINITY.to_bits()).step_by((1 << 49) + 12_345).map(f64::from_bits);
        let sizes = scales.chain((0..12_000).map(|n| f64::from(n) * 0.0917)).chain([f64::INFINITY]);
        for (z, has_fma) in sizes.flat_map(|z| [(z, false), (-z, true), (z, true), (-z, false)]) {
            for (index, (ours, theirs)) in PAIRS.into_iter().enumerate() {
                let (ours, theirs) = (ours(z, Isa { has_fma }), theirs(z));
                assert!(ours.to_bits().abs_diff(theirs.to_bits()) <= 4, "{index} of {z}: {ours}");
            }
        }
    }

    #[test]
    fn a_nan_is_kept() {
        assert!(PAIRS.iter().all(|(ours, _)| ours(f64::NAN, Isa { has_fma: true }).is_nan()));
    }
}
