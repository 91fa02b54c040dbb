//! The sum of a parameter's gradient over rows.

use jax_ext_core::{Array, Frame};
use num_traits::Zero;

use crate::memory::row_offset;
use crate::simd::vectorised;
use crate::state::{State, add_to, narrow};

/// Adds the rows' shares of a parameter gradient in row order, whichever threads made them.
pub fn sum_rows<S: State>(frame: &Frame, shares: &[S], d_param: &mut Array<&mut [u8]>) {
    let mut totals = vec![S::Total::zero(); d_param.size()];
    let is_one_row = d_param.size() == frame.channels();
    vectorised(
        #[inline(always)]
        |_| {
            for (row, share) in shares.chunks_exact(frame.channels()).enumerate() {
                let offset = if is_one_row { 0 } else { row_offset(frame, d_param, row) };
                add_to(&mut totals[offset / size_of::<S>()..], share);
            }
        },
    );
    narrow(d_param.dtype, &totals, d_param.memory);
}
