//! The types that real arithmetic runs in, and their functions.

use bytemuck::Pod;
use half::f16;
use half::slice::HalfFloatSliceExt;
use num_traits::{AsPrimitive, Float};

use crate::simd::Isa;
use crate::{double, exponential, logarithm};

/// `f32` or `f64`.
pub trait Real:
    Float + Pod + Send + Sync + AsPrimitive<f32> + AsPrimitive<f64> + From<f32>
{
    /// The least power of two that overflows.
    const MAX_EXPONENT: f64;

    fn from_f64(value: f64) -> Self;
    fn widen_halves(halves: &[f16], values: &mut [Self]);
    fn narrow_to_halves(values: &[Self], halves: &mut [f16]);
    /// tanh, in a form that vectorises where that matters.
    fn lane_tanh(self, isa: Isa) -> Self;
    /// The exponential, likewise.
    fn lane_exp(self, isa: Isa) -> Self;
    /// The logistic function, likewise.
    fn lane_sigmoid(self, isa: Isa) -> Self;
    /// 2 to a power below `MAX_EXPONENT - 1`, likewise. Results near the subnormals may be 0.
    fn lane_exp2(self, isa: Isa) -> Self;
    /// The same for any power.
    fn lane_exp2_or_infinity(self, isa: Isa) -> Self;
    /// `log(1 + exp(self))`, likewise.
    fn lane_softplus(self, isa: Isa) -> Self;
}

impl Real for f32 {
    const MAX_EXPONENT: f64 = Self::MAX_EXP as f64;

    fn from_f64(value: f64) -> Self {
        value as f32
    }

    fn widen_halves(halves: &[f16], values: &mut [Self]) {
        halves.convert_to_f32_slice(values);
    }

    fn narrow_to_halves(values: &[Self], halves: &mut [f16]) {
        halves.convert_from_f32_slice(values);
    }

    #[inline(always)]
    fn lane_tanh(self, isa: Isa) -> Self {
        exponential::tanh(self, isa)
    }

    #[inline(always)]
    fn lane_exp(self, isa: Isa) -> Self {
        exponential::exp(self, isa)
    }

    #[inline(always)]
    fn lane_sigmoid(self, isa: Isa) -> Self {
        exponential::sigmoid(self, isa)
    }

    #[inline(always)]
    fn lane_exp2(self, isa: Isa) -> Self {
        exponential::exp2(self, isa)
    }

    #[inline(always)]
    fn lane_exp2_or_infinity(self, isa: Isa) -> Self {
        exponential::exp2_or_infinity(self, isa)
    }

    #[inline(always)]
    fn lane_softplus(self, isa: Isa) -> Self {
        let excess = logarithm::log1p(exponential::exp(-self.abs(), isa), isa);
        if self > 0.0 { self + excess } else { excess }
    }
}

impl Real for f64 {
    const MAX_EXPONENT: f64 = Self::MAX_EXP as f64;

    fn from_f64(value: f64) -> Self {
        value
    }

    fn widen_halves(halves: &[f16], values: &mut [Self]) {
        halves.convert_to_f64_slice(values);
    }

    fn narrow_to_halves(values: &[Self], halves: &mut [f16]) {
        halves.convert_from_f64_slice(values);
    }

    #[inline(always)]
    fn lane_tanh(self, isa: Isa) -> Self {
        double::tanh(self, isa)
    }

    #[inline(always)]
    fn lane_exp(self, isa: Isa) -> Self {
        double::exp(self, isa)
    }

    #[inline(always)]
    fn lane_sigmoid(self, isa: Isa) -> Self {
        double::sigmoid(self, isa)
    }

    #[inline(always)]
    fn lane_exp2(self, isa: Isa) -> Self {
        double::exp2(self, isa)
    }

    #[inline(always)]
    fn lane_exp2_or_infinity(self, isa: Isa) -> Self {
        double::exp2(self, isa)
    }

    #[inline(always)]
    fn lane_softplus(self, _: Isa) -> Self {
        self.max(0.0) + (-self.abs()).exp().ln_1p()
    }
}
