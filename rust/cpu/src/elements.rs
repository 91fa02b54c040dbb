//! Converts between stored elements and the types that arithmetic runs in.

use std::slice;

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

/// As [`widen`], for the real numbers at `offsets`.
#[inline(always)]
pub fn widen_at<R: Real>(dtype: DType, bytes: &[u8], offsets: &[usize], values: &mut [R]) {
    with_constant(
        dtype,
        #[inline(always)]
        |dtype| {
            for (value, offset) in values.iter_mut().zip(offsets) {
                widen(
                    dtype,
                    &bytes[offset * dtype.size()..][..dtype.size()],
                    slice::from_mut(value),
                );
            }
        },
    );
}

/// As [`narrow`], for the real numbers at `offsets`.
#[inline(always)]
pub fn narrow_at<R: Real>(dtype: DType, values: &[R], offsets: &[usize], bytes: &mut [u8]) {
    with_constant(
        dtype,
        #[inline(always)]
        |dtype| {
            for (value, offset) in values.iter().zip(offsets) {
                narrow(
                    dtype,
                    slice::from_ref(value),
                    &mut bytes[offset * dtype.size()..][..dtype.size()],
                );
            }
        },
    );
}

/// Compiles `work` apart for the commonest dtype, whose elements then take one move each.
#[inline(always)]
fn with_constant(dtype: DType, mut work: impl FnMut(DType)) {
    if dtype == DType::F32 { work(DType::F32) } else { work(dtype) }
}

/// Adds `terms` to `totals`, element by element.
#[inline(always)]
pub fn add_to<R: Real>(totals: &mut [f64], terms: &[R]) {
    for (total, &term) in totals.iter_mut().zip(terms) {
        *total += AsPrimitive::<f64>::as_(term);
    }
}
