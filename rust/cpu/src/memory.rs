//! A strip's view of a convolution's arrays. Steps count in the order that the forward pass takes.
//!
//! A *lane* is one channel of one row. A step's lanes lie by row, then by channel.

use std::ops::Range;

use jax_ext_core::{Array, DType, Frame};
use ndarray::{ArrayViewMut2, ArrayViewMut3, Axis};

use crate::elements::{narrow, widen};
use crate::prefetch::Track;
use crate::real::Real;
use crate::simd::vectorised;
use crate::strip::{Strip, row_axis};

/// The widest strip. A step's values then stay in the L1 cache, and still fill whole DRAM bursts.
pub const MAX_LANES: usize = 512;

/// One value for each lane of a strip.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Lanes<S>(pub [S; MAX_LANES]);

impl<S: Real> Default for Lanes<S> {
    fn default() -> Self {
        Self([S::zero(); MAX_LANES])
    }
}

/// Where a row starts in `array`, in bytes.
pub fn row_offset<M>(frame: &Frame, array: &Array<M>, mut row: usize) -> usize {
    let mut offset = 0;
    for axis in frame.batch_axes().rev() {
        offset += row % frame.shape[axis] * array.stride(axis);
        row /= frame.shape[axis];
    }
    offset
}

/// A strip of an operand.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    dtype: DType,
    bytes: &'a [u8],
    first_step: usize,
    step_stride: isize,
    row_stride: usize,
    /// Rows that follow one another in memory count as one.
    row_lanes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(frame: &Frame, array: &Array<&'a [u8]>, strip: &Strip) -> Self {
        Self::directed(frame, array, strip, frame.reverse)
    }

    /// For an array whose order along the time axis does not follow the direction of time.
    pub fn directed(frame: &Frame, array: &Array<&'a [u8]>, strip: &Strip, flipped: bool) -> Self {
        let (channels, size) = (strip.channels.len(), array.dtype.size());
        let step_stride = array.stride(frame.time_axis);
        let row_stride = row_axis(frame).map_or(0, |axis| array.stride(axis));
        let origin = row_offset(frame, array, strip.rows.start)
            + strip.channels.start * array.stride(frame.channel_axis());
        let last = array.shape[frame.time_axis].saturating_sub(1);
        Self {
            dtype: array.dtype,
            bytes: array.memory,
            first_step: if flipped { origin + last * step_stride } else { origin },
            step_stride: if flipped { -(step_stride as isize) } else { step_stride as isize },
            row_stride,
            row_lanes: if row_stride == channels * size { strip.lanes() } else { channels },
        }
    }

    /// The bytes from a step's first lane on.
    #[inline(always)]
    pub fn at(&self, step: usize) -> &'a [u8] {
        &self.bytes[self.first_step.wrapping_add_signed(step as isize * self.step_stride)..]
    }

    /// The same in one of the strip's rows.
    #[inline(always)]
    pub fn in_row(&self, step: usize, row: usize) -> &'a [u8] {
        &self.at(step)[row * self.row_stride..]
    }

    pub fn track(&self) -> Track {
        Track {
            origin: self.bytes.as_ptr().addr() + self.first_step,
            step_stride: self.step_stride,
            lane_stride: self.dtype.size(),
        }
    }

    pub fn read<S: Real>(&self, step: usize, values: &mut [S]) {
        let (bytes, row_bytes) = (self.at(step), self.row_lanes * self.dtype.size());
        vectorised(
            #[inline(always)]
            |_| {
                for (row, values) in values.chunks_exact_mut(self.row_lanes).enumerate() {
                    widen(self.dtype, &bytes[row * self.row_stride..][..row_bytes], values);
                }
            },
        );
    }
}

/// Reads an operand that has one value for all steps. One that was left out is 0.
pub fn read_row<S: Real>(
    frame: &Frame,
    array: &Option<Array<&[u8]>>,
    strip: &Strip,
    lanes: &mut Lanes<S>,
) {
    let values = &mut lanes.0[..strip.lanes()];
    match array {
        Some(array) => Reader::new(frame, array, strip).read(0, values),
        None => values.fill(S::zero()),
    }
}

/// A strip of a result.
pub struct Writer<'a> {
    dtype: DType,
    /// By step, row and byte.
    bytes: ArrayViewMut3<'a, u8>,
    flipped: bool,
}

impl<'a> Writer<'a> {
    pub fn new(dtype: DType, bytes: ArrayViewMut3<'a, u8>, flipped: bool) -> Self {
        Self { dtype, bytes, flipped }
    }

    #[inline(always)]
    fn at(&mut self, step: usize) -> ArrayViewMut2<'_, u8> {
        let index = if self.flipped { self.bytes.dim().0 - 1 - step } else { step };
        self.bytes.index_axis_mut(Axis(0), index)
    }

    pub fn track(&self) -> Track {
        let (origin, stride) = (self.bytes.as_ptr().addr(), self.bytes.strides()[0]);
        let last = self.bytes.dim().0.saturating_sub(1);
        Track {
            origin: if self.flipped { origin + last * stride.unsigned_abs() } else { origin },
            step_stride: if self.flipped { -stride } else { stride },
            lane_stride: self.dtype.size(),
        }
    }

    pub fn write<S: Real>(&mut self, step: usize, values: &[S]) {
        let (dtype, mut rows) = (self.dtype, self.at(step));
        vectorised(
            #[inline(always)]
            |_| {
                if let Some(bytes) = rows.as_slice_mut() {
                    return narrow(dtype, values, bytes);
                }
                let values = values.chunks_exact(rows.dim().1 / dtype.size());
                for (bytes, row) in rows.outer_iter_mut().zip(values) {
                    narrow(dtype, row, bytes.into_slice().expect("channels are contiguous"));
                }
            },
        );
    }

    pub fn clear(&mut self, steps: Range<usize>) {
        steps.for_each(|step| self.at(step).fill(0));
    }
}
