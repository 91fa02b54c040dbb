//! The types that a state can have, and their conversion from and to stored elements.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::bf16;
use jax_ext_core::DType;
use num_complex::Complex;
use num_traits::{AsPrimitive, Num};

use crate::real::Real;
use crate::simd::Isa;

/// A real or a complex number.
pub trait State: Num + Pod + Send + Sync {
    /// The real numbers that it consists of.
    type Part: Real;
    /// The same kind of number with `f64` parts, for long sums.
    type Total: State;

    /// `self·state + addend`, rounded once at the state's scale. A rounded product lies on the
    /// state's grid, so a steady addend would be rounded the same way at every step.
    fn times_plus(self, state: Self, addend: Self, isa: Isa) -> Self;
}

impl<R: Real> State for R {
    type Part = R;
    type Total = f64;

    #[inline(always)]
    fn times_plus(self, state: Self, addend: Self, isa: Isa) -> Self {
        if isa.has_fma {
            return self.mul_add(state, addend);
        }
        let [slope, state, addend]: [f64; 3] = [self.as_(), state.as_(), addend.as_()];
        R::from_f64(slope * state + addend)
    }
}

impl<R: Real> State for Complex<R> {
    type Part = R;
    type Total = Complex<f64>;

    #[inline(always)]
    fn times_plus(self, state: Self, addend: Self, isa: Isa) -> Self {
        let re = (-self.im).times_plus(state.im, addend.re, isa);
        let im = self.im.times_plus(state.re, addend.im, isa);
        Self::new(self.re.times_plus(state.re, re, isa), self.re.times_plus(state.im, im, isa))
    }
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], element: impl Fn(A) -> B) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = element(from);
    }
}

/// Whether elements of `dtype` are stored just as `S` is. Both are complex, or neither.
#[inline(always)]
pub fn is_stored_as<S: State>(dtype: DType) -> bool {
    dtype.size() == size_of::<S>()
}

/// Reads one element of `dtype` from `bytes` for each of `values`. Both are complex, or neither.
#[inline(always)]
pub fn widen<S: State>(dtype: DType, bytes: &[u8], values: &mut [S]) {
    let (parts, real) = (cast_slice_mut(values), <S::Part as From<f32>>::from);
    match dtype {
        DType::Bool | DType::U8 => convert(bytes, parts, |byte| real(byte.into())),
        DType::I32 | DType::U32 | DType::I64 | DType::U64 => {
            unreachable!("integers are positions, not values")
        }
        DType::F16 => S::Part::widen_halves(cast_slice(bytes), parts),
        DType::BF16 => convert(cast_slice(bytes), parts, |half: bf16| real(half.to_f32())),
        DType::F32 | DType::C64 => convert(cast_slice(bytes), parts, real),
        DType::F64 | DType::C128 => convert(cast_slice(bytes), parts, S::Part::from_f64),
    }
}

/// Rounds `values` to `dtype`, into `bytes`. Both are complex, or neither.
#[inline(always)]
pub fn narrow<S: State>(dtype: DType, values: &[S], bytes: &mut [u8]) {
    let parts: &[S::Part] = cast_slice(values);
    match dtype {
        DType::Bool | DType::U8 | DType::I32 | DType::U32 | DType::I64 | DType::U64 => {
            unreachable!("results are floats")
        }
        DType::F16 => S::Part::narrow_to_halves(parts, cast_slice_mut(bytes)),
        DType::BF16 => convert(parts, cast_slice_mut(bytes), |part| bf16::from_f32(part.as_())),
        DType::F32 | DType::C64 => convert::<_, f32>(parts, cast_slice_mut(bytes), S::Part::as_),
        DType::F64 | DType::C128 => convert::<_, f64>(parts, cast_slice_mut(bytes), S::Part::as_),
    }
}

/// Adds `terms` to `totals`, element by element.
#[inline(always)]
pub fn add_to<S: State>(totals: &mut [S::Total], terms: &[S]) {
    let (totals, terms): (&mut [f64], &[S::Part]) = (cast_slice_mut(totals), cast_slice(terms));
    for (total, &term) in totals.iter_mut().zip(terms) {
        *total += AsPrimitive::<f64>::as_(term);
    }
}
