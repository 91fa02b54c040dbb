//! Moves a strip's values from registers to a result.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use half::{bf16, f16};
use jax_ext_core::{Array, DType, Frame, Packed};
use ndarray::{ArrayViewMut3, Axis, s};

use super::register::{Home, Register, VECTOR_BYTES};
use super::strided;
use super::tile::Turns;
use crate::prefetch::Track;
use crate::real::Real;
use crate::simd::vectorised;
use crate::strips::Strips;

/// One block of a result.
pub struct Sink<'a> {
    dtype: DType,
    /// What is left to write: by step in the forward pass's order, by row and by byte.
    unwritten: Option<ArrayViewMut3<'a, u8>>,
    /// It holds `parts` of its group's values for each channel, from this one on.
    pub first: usize,
    parts: usize,
    /// Whether a step is stored just as a register is.
    pub lends: bool,
    /// The first row's track, the distance between rows, and their number and bytes.
    track: Track,
    row_stride: usize,
    size: (usize, usize),
}

/// The sinks of one block, for each strip in turn.
pub type Sinks<'a> = Box<dyn Iterator<Item = Sink<'a>> + Send + 'a>;

impl<'a> Sink<'a> {
    /// Each block of these arrays, which have values for each step.
    pub fn of_steps(
        frame: &Frame,
        arrays: Vec<Packed<&'a mut [u8]>>,
        strips: Strips,
    ) -> Vec<Sinks<'a>> {
        Self::of_blocks(arrays.into_iter().map(Some), frame.steps(), frame.reverse, strips)
    }

    /// Arrays with `slots` values for each channel, in an order that the direction does not change.
    pub fn by_channel(
        arrays: impl IntoIterator<Item = Option<Array<&'a mut [u8]>>>,
        slots: usize,
        strips: Strips,
    ) -> Vec<Sinks<'a>> {
        Self::of_blocks(arrays.into_iter().map(|x| x.map(Packed::plain)), slots, false, strips)
    }

    fn of_blocks(
        arrays: impl Iterator<Item = Option<Packed<&'a mut [u8]>>>,
        steps: usize,
        flipped: bool,
        strips: Strips,
    ) -> Vec<Sinks<'a>> {
        let (mut sinks, mut first) = (Vec::<Sinks<'a>>::new(), 0);
        for packed in arrays {
            let Some(Packed { array, blocks, interleaved }) = packed else {
                first += 1;
                continue;
            };
            let (dtype, parts) = (array.dtype.real(), interleaved * array.dtype.parts());
            for views in strips.views(array.memory, steps, blocks, parts * dtype.size()) {
                let sink = move |bytes| Self::new(dtype, bytes, first..first + parts, flipped);
                sinks.push(Box::new(views.map(sink)));
                first += parts;
            }
        }
        sinks
    }

    fn new(
        dtype: DType,
        mut bytes: ArrayViewMut3<'a, u8>,
        values: Range<usize>,
        flipped: bool,
    ) -> Self {
        if flipped {
            bytes.invert_axis(Axis(0));
        }
        let ((_, rows, row_bytes), strides) = (bytes.dim(), bytes.strides());
        let (step_stride, row_stride) = (strides[0], strides[1].unsigned_abs());
        let is_whole = (rows == 1 || row_stride == row_bytes)
            && (rows * row_bytes).is_multiple_of(VECTOR_BYTES);
        Self {
            dtype,
            first: values.start,
            parts: values.len(),
            lends: is_whole && values.len() == 1 && dtype.size() >= 4,
            track: Track { origin: bytes.as_ptr().addr(), step_stride, lane_stride: dtype.size() },
            row_stride,
            size: (rows, row_bytes),
            unwritten: Some(bytes),
        }
    }

    /// Each row's track, with its bytes at a step.
    pub fn tracks(&self) -> impl Iterator<Item = (Track, usize)> {
        let origins = (0..self.size.0).map(|row| self.track.origin + row * self.row_stride);
        origins.map(|origin| (Track { origin, ..self.track }, self.size.1))
    }

    /// Has a register's values go straight to the next tile. It must be one that [`Self::lends`].
    pub fn lend(&mut self, turns: Turns, register: &mut Register<'a>) {
        let mut tile = self.next_tile(turns);
        assert!(tile.merge_axes(Axis(1), Axis(2)), "its rows are contiguous");
        register.home = Home::Result(tile.remove_axis(Axis(1)));
    }

    /// Writes the next tile. `register` gives that of each of its group's values.
    pub fn store<'r, 'v: 'r>(
        &mut self,
        turns: Turns,
        register: impl Fn(usize) -> &'r Register<'v>,
    ) {
        let (mut tile, first) = (self.next_tile(turns), self.first);
        // A row of one byte has no stride of its own, and would take that of the rows.
        if self.size.1 > 1 || self.row_stride == 1 {
            tile.merge_axes(Axis(1), Axis(2));
        }
        let part = |index| register(first + index);
        vectorised(
            #[inline(always)]
            |_| match self.dtype {
                DType::F16 if self.parts == 1 => self.each_row(tile, |step, lanes, stored| {
                    f32::narrow_to_halves(&part(0).lanes(step, lanes.end)[lanes], stored)
                }),
                DType::F16 => self.scatter(tile, part, f16::from_f32),
                DType::BF16 => self.scatter(tile, part, bf16::from_f32),
                dtype if dtype.size() == 1 => self.scatter(tile, part, |bit: u32| bit as u8),
                dtype if dtype.size() == 4 => self.scatter(tile, part, |bits: u32| bits),
                _ => self.scatter(tile, part, |bits: u64| bits),
            },
        );
    }

    /// From the end at which these turns begin.
    fn next_tile(&mut self, turns: Turns) -> ArrayViewMut3<'a, u8> {
        let steps = self.unwritten.take().expect("it is always put back");
        let border = if turns.direction > 0 { turns.count } else { steps.dim().0 - turns.count };
        let (earlier, later) = steps.split_at(Axis(0), border);
        let (tile, rest) = if turns.direction > 0 { (earlier, later) } else { (later, earlier) };
        self.unwritten = Some(rest);
        tile
    }

    #[inline(always)]
    fn scatter<'r, 'v: 'r, V: Pod, T: Pod>(
        &self,
        tile: ArrayViewMut3<'_, u8>,
        part: impl Fn(usize) -> &'r Register<'v>,
        narrow: impl Fn(V) -> T,
    ) {
        let parts = self.parts;
        if tile.dim().2 < strided::LEAST_ROW * parts * size_of::<T>() || parts > 2 {
            let mut tile = strided::elements::<T>(tile);
            for index in 0..parts {
                let places = tile.slice_mut(s![.., .., index..;parts]);
                strided::copy(part(index).tile(places.dim()), places, &narrow);
            }
            return;
        }
        self.each_row(
            tile,
            #[inline(always)]
            |step, lanes, stored: &mut [T]| {
                let values = |index| &part(index).lanes::<V>(step, lanes.end)[lanes.start..];
                match parts {
                    1 => {
                        stored.iter_mut().zip(values(0)).for_each(|(to, &from)| *to = narrow(from))
                    }
                    // A constant pitch vectorises.
                    _ => (stored.as_chunks_mut().0.iter_mut())
                        .zip(values(0).iter().zip(values(1)))
                        .for_each(|(to, (&re, &im))| *to = [narrow(re), narrow(im)]),
                }
            },
        );
    }

    /// Gives `write` each stretch of memory, with the step and the lanes that belong there.
    #[inline(always)]
    fn each_row<T: Pod>(
        &self,
        mut tile: ArrayViewMut3<'_, u8>,
        write: impl Fn(usize, Range<usize>, &mut [T]),
    ) {
        let lanes = tile.dim().2 / (self.parts * size_of::<T>());
        for (step, mut rows) in tile.outer_iter_mut().enumerate() {
            for (row, bytes) in rows.outer_iter_mut().enumerate() {
                let bytes = bytes.into_slice().expect("channels are contiguous");
                write(step, row * lanes..(row + 1) * lanes, cast_slice_mut(bytes));
            }
        }
    }
}

/// The next strip's part of each result.
pub fn next_sinks<'a>(results: &mut [Sinks<'a>]) -> Vec<Sink<'a>> {
    results
        .iter_mut()
        .map(|sinks| sinks.next().expect("a result has a part for every strip"))
        .collect()
}
