//! The sum of a parameter's gradient over rows.

use jax_ext_core::{Array, Frame};

use crate::elements::{add_to, narrow};
use crate::memory::row_offset;
use crate::real::Real;
use crate::simd::vectorised;

/// Adds the rows' shares of a parameter gradient in row order, whichever threads made them.
pub fn sum_rows<S: Real>(frame: &Frame, shares: &[S], d_param: &mut Array<&mut [u8]>) {
    let parts = d_param.dtype.parts();
    let mut totals = vec![0.0; d_param.size() * parts];
    let is_one_row = d_param.size() == frame.channels();
    vectorised(
        #[inline(always)]
        |_| {
            for (row, share) in shares.chunks_exact(frame.channels() * parts).enumerate() {
                let offset = if is_one_row { 0 } else { row_offset(frame, d_param, row) };
                add_to(&mut totals[offset / size_of::<S>()..], share);
            }
        },
    );
    narrow(d_param.dtype, &totals, d_param.memory);
}
