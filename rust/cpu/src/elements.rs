//! Converts between stored elements and the types that arithmetic runs in.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use jax_ext_core::DType;
use num_traits::AsPrimitive;

use crate::real::Real;

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], element: impl Fn(A) -> B) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = element(from);
    }
}

/// Reads a number of `dtype` from `bytes` for each of `values`. A complex one is two.
#[inline(always)]
pub fn widen<R: Real>(dtype: DType, bytes: &[u8], values: &mut [R]) {
    let real = <R as From<f32>>::from;
    match dtype.real() {
        DType::F16 => R::widen_halves(cast_slice(bytes), values),
        DType::BF16 => convert(cast_slice(bytes), values, |half: bf16| real(half.to_f32())),
        DType::F32 => convert(cast_slice(bytes), values, real),
        DType::F64 => convert(cast_slice(bytes), values, R::from_f64),
        _ => unreachable!("they are floats"),
    }
}

/// Rounds `values` to `dtype`, into `bytes`. A complex number takes two.
#[inline(always)]
pub fn narrow<R: Real>(dtype: DType, values: &[R], bytes: &mut [u8]) {
    match dtype.real() {
        DType::F16 => R::narrow_to_halves(values, cast_slice_mut(bytes)),
        DType::BF16 => convert(values, cast_slice_mut(bytes), |value| bf16::from_f32(value.as_())),
        DType::F32 => convert::<_, f32>(values, cast_slice_mut(bytes), R::as_),
        DType::F64 => convert::<_, f64>(values, cast_slice_mut(bytes), R::as_),
        _ => unreachable!("they are floats"),
    }
}

/// Adds `terms` to `totals`, element by element.
#[inline(always)]
pub fn add_to<R: Real>(totals: &mut [f64], terms: &[R]) {
    for (total, &term) in totals.iter_mut().zip(terms) {
        *total += AsPrimitive::<f64>::as_(term);
    }
}
