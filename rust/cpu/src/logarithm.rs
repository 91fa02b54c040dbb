//! The logarithm in `f32`. Nothing here branches or calls, so it vectorises.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

use crate::simd::Isa;

/// A subnormal number counts as 0, as it does to XLA.
#[inline(always)]
pub fn log(z: f32, isa: Isa) -> f32 {
    // z = 2ⁿ·m, with m between √½ and √2.
    let n = (z.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let m = f32::from_bits(z.to_bits().wrapping_sub((n << 23) as u32));
    // log m = 2·atanh s, by its series.
    let s = (m - 1.0) / (m + 1.0);
    let tail = isa.mul_add(isa.mul_add(2.0 / 9.0, s * s, 2.0 / 7.0), s * s, 2.0 / 5.0);
    let series = isa.mul_add(isa.mul_add(tail, s * s, 2.0 / 3.0), s * s * s, s + s);
    let outside = if z.abs() < f32::MIN_POSITIVE {
        f32::NEG_INFINITY
    } else if z < 0.0 {
        f32::NAN
    } else {
        z
    };
    if (f32::MIN_POSITIVE..f32::INFINITY).contains(&z) {
        isa.mul_add(n as f32, LN_2, series)
    } else {
        outside
    }
}

/// The logarithm of the rounded sum, put right by what rounding dropped.
#[inline(always)]
pub fn log1p(z: f32, isa: Isa) -> f32 {
    let sum = 1.0 + z;
    let dropped = if z.abs() < 1.0 { (z - (sum - 1.0)) / sum } else { 0.0 };
    if z == 0.0 { z } else { log(sum, isa) + dropped }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_are_accurate_at_every_scale() {
        for bits in (f32::MIN_POSITIVE.to_bits()..f32::MAX.to_bits()).step_by(997) {
            let (z, isa) = (f32::from_bits(bits), Isa { has_fma: bits % 2 == 0 });
            let (wide, below) = (f64::from(z), -z.min(0.999));
            let pairs = [
                (log(z, isa), wide.ln()),
                (log1p(z, isa), wide.ln_1p()),
                (log1p(below, isa), f64::from(below).ln_1p()),
            ];
            for (rounded, exact) in pairs {
                assert!((f64::from(rounded) - exact).abs() <= 3e-7 * exact.abs(), "at {z}");
            }
        }
    }
}
