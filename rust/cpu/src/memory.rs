//! A strip's view of operands and results. Steps count in the order that the forward pass takes.
//!
//! A *lane* is one channel of one row. A *tile* holds every lane of some steps: by step, in the
//! order of the arrays' time axis, then by row, then by channel.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut, from_bytes_mut, pod_read_unaligned};
use jax_ext_core::{Array, DType, Frame};
use ndarray::{ArrayViewMut3, Axis};

use crate::prefetch::Track;
use crate::simd::vectorised;
use crate::state::{State, is_stored_as, narrow, widen};
use crate::strip::{Strip, row_axis};

/// The widest strip. A step's values then stay in the L1 cache, and still fill whole DRAM bursts.
pub const MAX_LANES: usize = 512;

/// One value for each lane of a strip, or a tile that is no larger.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Lanes<S>(pub [S; MAX_LANES]);

impl<S: State> Default for Lanes<S> {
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

/// The most steps whose tile is one piece of memory, given the strides of steps and rows.
fn contiguous_steps(rows: usize, row_bytes: usize, [step_stride, row_stride]: [usize; 2]) -> usize {
    match (rows == 1 || row_stride == row_bytes, step_stride == rows * row_bytes) {
        (false, _) => 0,
        (true, false) => 1,
        (true, true) => usize::MAX,
    }
}

/// A strip of an operand.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    dtype: DType,
    bytes: &'a [u8],
    first_step: usize,
    step_stride: isize,
    row_stride: usize,
    channel_stride: usize,
    rows: usize,
    channels: usize,
    contiguous_steps: usize,
}

impl<'a> Reader<'a> {
    pub fn new(frame: &Frame, array: &Array<&'a [u8]>, strip: &Strip) -> Self {
        Self::directed(frame, array, strip, frame.reverse)
    }

    /// For an array whose order along the time axis does not follow the direction of time.
    pub fn directed(frame: &Frame, array: &Array<&'a [u8]>, strip: &Strip, flipped: bool) -> Self {
        let (rows, channels, size) = (strip.rows.len(), strip.channels.len(), array.dtype.size());
        let step_stride = array.stride(frame.time_axis);
        let row_stride = row_axis(frame).map_or(0, |axis| array.stride(axis));
        let channel_stride =
            if frame.channels() == 1 { size } else { array.stride(frame.channel_axis()) };
        let origin =
            row_offset(frame, array, strip.rows.start) + strip.channels.start * channel_stride;
        let last = array.shape[frame.time_axis].saturating_sub(1);
        Self {
            dtype: array.dtype,
            bytes: array.memory,
            first_step: if flipped { origin + last * step_stride } else { origin },
            step_stride: if flipped { -(step_stride as isize) } else { step_stride as isize },
            row_stride,
            channel_stride,
            rows,
            channels,
            contiguous_steps: match channel_stride {
                0 => 0,
                _ => contiguous_steps(rows, channels * size, [step_stride, row_stride]),
            },
        }
    }

    pub fn skip_bytes(self, bytes: usize) -> Self {
        Self { first_step: self.first_step + bytes, ..self }
    }

    /// The bytes from a step's first lane on.
    #[inline(always)]
    pub fn at(&self, step: usize) -> &'a [u8] {
        &self.bytes[self.first_step.wrapping_add_signed(step as isize * self.step_stride)..]
    }

    /// The bytes from a tile's start on.
    #[inline(always)]
    fn tile(&self, steps: &Range<usize>) -> &'a [u8] {
        self.at(if self.step_stride < 0 { steps.end - 1 } else { steps.start })
    }

    pub fn track(&self) -> Track {
        Track {
            origin: self.bytes.as_ptr().addr() + self.first_step,
            step_stride: self.step_stride,
            lane_stride: self.channel_stride,
        }
    }

    pub fn read<S: State>(&self, step: usize, values: &mut [S]) {
        self.read_tile(step..step + 1, values);
    }

    fn read_tile<S: State>(&self, steps: Range<usize>, values: &mut [S]) {
        let (dtype, bytes, channels) = (self.dtype, self.tile(&steps), self.channels);
        vectorised(
            #[inline(always)]
            |_| {
                if steps.len() <= self.contiguous_steps {
                    return widen(dtype, &bytes[..values.len() * dtype.size()], values);
                }
                if self.channel_stride == 0 {
                    self.for_each_row(
                        bytes,
                        values,
                        1,
                        #[inline(always)]
                        |bytes, row| {
                            widen(dtype, bytes, &mut row[..1]);
                            row.fill(row[0]);
                        },
                    );
                } else if !is_stored_as::<S>(dtype) {
                    self.for_each_row(
                        bytes,
                        values,
                        channels,
                        #[inline(always)]
                        |bytes, row| widen(dtype, bytes, row),
                    );
                } else if channels == 1 {
                    self.for_each_row(bytes, values, 1, |bytes, row| {
                        row[0] = pod_read_unaligned(bytes)
                    });
                } else {
                    self.for_each_row(bytes, values, channels, |bytes, row| {
                        cast_slice_mut(row).copy_from_slice(bytes)
                    });
                }
            },
        );
    }

    /// Pairs each row of each step in `values` with its `count` elements in `tile`.
    #[inline(always)]
    fn for_each_row<S>(
        &self,
        tile: &[u8],
        values: &mut [S],
        count: usize,
        read: impl Fn(&[u8], &mut [S]),
    ) {
        let (size, mut step, mut row) = (count * self.dtype.size(), 0, 0);
        for values in values.chunks_exact_mut(self.channels) {
            let start = step * self.step_stride.unsigned_abs() + row * self.row_stride;
            read(&tile[start..start + size], values);
            (step, row) = if row + 1 == self.rows { (step + 1, 0) } else { (step, row + 1) };
        }
    }

    /// A tile: in place if it is stored as one, and otherwise read into `spare`, which has its size.
    #[inline(always)]
    pub fn view<'b, S: State>(&'b self, steps: Range<usize>, spare: &'b mut [S]) -> &'b [S] {
        if steps.len() <= self.contiguous_steps && is_stored_as::<S>(self.dtype) {
            return cast_slice(&self.tile(&steps)[..size_of_val(spare)]);
        }
        self.read_tile(steps, spare);
        spare
    }
}

/// Reads an operand that has one value for all steps. One that was left out is 0.
pub fn read_row<S: State>(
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
    contiguous_steps: usize,
}

impl<'a> Writer<'a> {
    pub fn new(dtype: DType, bytes: ArrayViewMut3<'a, u8>, flipped: bool) -> Self {
        let (_, rows, row_bytes) = bytes.dim();
        let strides = [0, 1].map(|axis| bytes.strides()[axis].unsigned_abs());
        Self { dtype, bytes, flipped, contiguous_steps: contiguous_steps(rows, row_bytes, strides) }
    }

    #[inline(always)]
    fn tile(&mut self, steps: Range<usize>) -> ArrayViewMut3<'_, u8> {
        let start = if self.flipped { self.bytes.dim().0 - steps.end } else { steps.start };
        self.bytes.view_mut().split_at(Axis(0), start).1.split_at(Axis(0), steps.len()).0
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

    pub fn write<S: State>(&mut self, step: usize, values: &[S]) {
        self.write_tile(step..step + 1, values);
    }

    fn write_tile<S: State>(&mut self, steps: Range<usize>, values: &[S]) {
        let (dtype, mut tile) = (self.dtype, self.tile(steps));
        vectorised(
            #[inline(always)]
            |_| {
                if let Some(bytes) = tile.as_slice_mut() {
                    return narrow(dtype, values, bytes);
                }
                let channels = tile.dim().2 / dtype.size();
                let mut rows = values.chunks_exact(channels);
                // One row's steps are a single loop.
                if tile.dim().1 == 1 {
                    tile.swap_axes(0, 1);
                }
                for mut outer in tile.outer_iter_mut() {
                    for (bytes, row) in outer.outer_iter_mut().zip(&mut rows) {
                        let bytes = bytes.into_slice().expect("channels are contiguous");
                        match row {
                            _ if !is_stored_as::<S>(dtype) => narrow(dtype, row, bytes),
                            [value] => *from_bytes_mut(bytes) = *value,
                            _ => bytes.copy_from_slice(cast_slice(row)),
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn lends<S: State>(&self, steps: &Range<usize>) -> bool {
        steps.len() <= self.contiguous_steps && is_stored_as::<S>(self.dtype)
    }

    /// Room for a tile: in place if it is stored as one, and otherwise `spare`, which has its size.
    #[inline(always)]
    pub fn view<'b, S: State>(
        &'b mut self,
        steps: Range<usize>,
        spare: &'b mut [S],
    ) -> &'b mut [S] {
        if !self.lends::<S>(&steps) {
            return spare;
        }
        cast_slice_mut(self.tile(steps).into_slice().expect("the tile is contiguous"))
    }

    /// Writes `spare`, if [`Self::view`] gave it out.
    #[inline(always)]
    pub fn commit<S: State>(&mut self, steps: Range<usize>, spare: &[S]) {
        if !self.lends::<S>(&steps) {
            self.write_tile(steps, spare);
        }
    }

    pub fn clear(&mut self, steps: Range<usize>) {
        self.tile(steps).fill(0);
    }
}
