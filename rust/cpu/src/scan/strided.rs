//! Copies a tile whose rows are too narrow to be worth a loop each.

use std::cmp::Reverse;

use bytemuck::Pod;
use ndarray::{ArrayView3, ArrayViewMut3, Axis, ShapeBuilder, Zip};

/// From so many channels on, a row's own loop is faster.
pub const LEAST_ROW: usize = 12;

/// Follows the order of memory, as far as that leaves a long inner loop. Rows that lie a power of
/// two apart would evict each other from the cache if it went across them.
#[inline(always)]
pub fn copy<A: Copy, B>(
    from: ArrayView3<'_, A>,
    to: ArrayViewMut3<'_, B>,
    convert: impl Fn(A) -> B,
) {
    let mut axes = [0, 1, 2];
    axes.sort_by_key(|&axis| {
        let distance = from.strides()[axis].abs() + to.strides()[axis].abs();
        (to.shape()[axis].min(LEAST_ROW), Reverse(distance))
    });
    let (from, mut to) = (from.permuted_axes(axes), to.permuted_axes(axes));
    for (from, mut to) in from.outer_iter().zip(to.outer_iter_mut()) {
        for (from, to) in from.outer_iter().zip(to.outer_iter_mut()) {
            Zip::from(from).and(to).for_each(|&from, to| *to = convert(from));
        }
    }
}

/// The same memory, with its last axis as elements. ndarray has no such cast.
#[allow(unsafe_code)]
pub fn elements<T: Pod>(mut bytes: ArrayViewMut3<'_, u8>) -> ArrayViewMut3<'_, T> {
    let is_flipped = bytes.stride_of(Axis(0)) < 0;
    if is_flipped {
        bytes.invert_axis(Axis(0));
    }
    let whole = |count: isize| {
        assert!(count >= 0 && (count as usize).is_multiple_of(size_of::<T>()));
        count as usize / size_of::<T>()
    };
    let stride =
        |axis| if bytes.len_of(Axis(axis)) > 1 { whole(bytes.stride_of(Axis(axis))) } else { 0 };
    let (steps, rows, row_bytes) = bytes.dim();
    let shape = (steps, rows, whole(row_bytes as isize)).strides((stride(0), stride(1), 1));
    assert!(row_bytes == 1 || bytes.stride_of(Axis(2)) == 1);
    let start = bytes.as_mut_ptr().cast::<T>();
    assert!(start.is_aligned());
    // SAFETY: the elements are aligned, cover exactly the bytes whose borrow they take over, and
    // may have any bits.
    let mut elements = unsafe { ArrayViewMut3::from_shape_ptr(shape, start) };
    if is_flipped {
        elements.invert_axis(Axis(0));
    }
    elements
}
