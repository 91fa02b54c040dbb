//! The operations on floats. Those that cells use most run on vectors.

use half::{bf16, f16};
use jax_ext_ir::Op;

use super::register::Operands;
use crate::real::Real;
use crate::simd::Isa;
use crate::{exponential, logarithm};

/// `|a| body`, as a loop that is compiled into the interpreter. A partial vector would go lane by lane.
macro_rules! unary {
    ($operands:ident, |$a:ident: $ty:ty| $body:expr) => {
        $operands.in_whole_vectors::<$ty>().unary(
            #[inline(always)]
            |$a: $ty| $body,
        )
    };
}

#[inline(always)]
pub fn apply_f32(op: Op, operands: Operands<'_, '_>, isa: Isa) {
    match op {
        Op::Expm1 => unary!(operands, |a: f32| exponential::expm1(a, isa)),
        Op::Log => unary!(operands, |a: f32| logarithm::log(a, isa)),
        Op::Log1p => unary!(operands, |a: f32| logarithm::log1p(a, isa)),
        Op::RoundEven => operands.unary(f32::round_ties_even),
        Op::RoundToF16 => operands.unary(|a| f16::from_f32(a).to_f32()),
        Op::RoundToBF16 => operands.unary(|a| bf16::from_f32(a).to_f32()),
        Op::Sin => operands.unary(f32::sin),
        Op::Cos => operands.unary(f32::cos),
        Op::Nextafter => operands.binary(libm::nextafterf),
        _ => apply::<f32>(op, operands, isa),
    }
}

#[inline(always)]
pub fn apply<R: Real>(op: Op, operands: Operands<'_, '_>, isa: Isa) {
    match op {
        Op::Add => operands.binary(|a: R, b| a + b),
        Op::Sub => operands.binary(|a: R, b| a - b),
        Op::Mul => operands.binary(|a: R, b| a * b),
        Op::Div => operands.binary(|a: R, b| a / b),
        Op::Fma => operands.ternary(
            #[inline(always)]
            |a: R, b, c| fused(a, b, c, isa),
        ),
        // A NaN wins, and -0 counts as less than 0.
        Op::Min => operands.binary(|a: R, b| {
            if a.is_nan() | (a < b) | ((a == b) & a.is_sign_negative()) { a } else { b }
        }),
        Op::Max => operands.binary(|a: R, b| {
            if a.is_nan() | (a > b) | ((a == b) & a.is_sign_positive()) { a } else { b }
        }),
        Op::Neg => operands.unary(|a: R| -a),
        Op::Abs => operands.unary(R::abs),
        Op::Floor => operands.unary(R::floor),
        Op::Ceil => operands.unary(R::ceil),
        Op::Sqrt => operands.unary(R::sqrt),
        Op::Rsqrt => operands.unary(|a: R| a.sqrt().recip()),
        Op::Exp => unary!(operands, |a: R| a.lane_exp(isa)),
        Op::Logistic => unary!(operands, |a: R| a.lane_sigmoid(isa)),
        Op::Tanh => unary!(operands, |a: R| a.lane_tanh(isa)),
        _ => one_by_one::<R>(op, operands),
    }
}

/// `a·b + c`, rounded once at the result's scale. A rounded product lies on the state's grid, so a
/// steady addend would be rounded the same way at every step.
#[inline(always)]
fn fused<R: Real>(a: R, b: R, c: R, isa: Isa) -> R {
    if isa.has_fma {
        return a.mul_add(b, c);
    }
    let [a, b, c]: [f64; 3] = [a.as_(), b.as_(), c.as_()];
    R::from_f64(a * b + c)
}

/// In double precision, with a call for each lane.
#[inline(never)]
fn one_by_one<R: Real>(op: Op, operands: Operands<'_, '_>) {
    let function: fn(f64, f64) -> f64 = match op {
        Op::Rem => |a, b| a % b,
        Op::Pow => f64::powf,
        Op::Atan2 => f64::atan2,
        Op::Nextafter => libm::nextafter,
        Op::RoundEven => |a, _| a.round_ties_even(),
        Op::Cbrt => |a, _| a.cbrt(),
        Op::Expm1 => |a, _| a.exp_m1(),
        Op::Log => |a, _| a.ln(),
        Op::Log1p => |a, _| a.ln_1p(),
        Op::Sin => |a, _| a.sin(),
        Op::Cos => |a, _| a.cos(),
        Op::Tan => |a, _| a.tan(),
        Op::Asin => |a, _| a.asin(),
        Op::Acos => |a, _| a.acos(),
        Op::Atan => |a, _| a.atan(),
        Op::Sinh => |a, _| a.sinh(),
        Op::Cosh => |a, _| a.cosh(),
        Op::Asinh => |a, _| libm::asinh(a),
        Op::Acosh => |a, _| if a < 1.0 { f64::NAN } else { libm::acosh(a) },
        Op::Atanh => |a, _| libm::atanh(a),
        Op::Erf => |a, _| libm::erf(a),
        Op::Erfc => |a, _| libm::erfc(a),
        Op::ErfInv => |a, _| erf_inv(a),
        _ => unreachable!("the program was verified"),
    };
    operands.binary(|a: R, b| R::from_f64(function(a.as_(), b.as_())));
}

/// Halley's method, from Winitzki's approximation, which has two digits.
fn erf_inv(y: f64) -> f64 {
    use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI};
    const SHAPE: f64 = 0.147;
    let size = y.abs();
    if size == 1.0 {
        return f64::INFINITY.copysign(y);
    }
    let log = (-size * size).ln_1p();
    let middle = FRAC_2_PI / SHAPE + log / 2.0;
    let mut x = ((middle * middle - log / SHAPE).sqrt() - middle).sqrt();
    for _ in 0..4 {
        let excess = if size < 0.5 { libm::erf(x) - size } else { (1.0 - size) - libm::erfc(x) };
        x -= excess / (FRAC_2_SQRT_PI * (-x * x).exp() + x * excess);
    }
    x.copysign(y)
}
