//! Moves one value of a strip from an operand to a register.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use half::{bf16, f16};
use jax_ext_core::scan::ByChannel;
use jax_ext_core::{Array, DType, Frame, Packed, Slot};
use ndarray::{ArrayView2, ArrayView3, Axis, ShapeBuilder};

use super::register::{Home, Register, VECTOR_BYTES};
use super::strided;
use crate::memory::row_offset;
use crate::prefetch::Track;
use crate::real::Real;
use crate::simd::vectorised;
use crate::strip::{Strip, row_axis};

pub struct Source<'a> {
    slot: Slot,
    bytes: &'a [u8],
    first_step: usize,
    step_stride: isize,
    row_stride: usize,
    /// Rows that follow one another in memory count as one.
    rows: usize,
    channels: usize,
}

impl<'a> Source<'a> {
    /// Each value that these arrays hold for each step. Steps count in the forward pass's order.
    pub fn of_steps(frame: &Frame, arrays: &[Packed<&'a [u8]>], strip: &Strip) -> Vec<Self> {
        let mut sources = Vec::new();
        for packed in arrays {
            let slots = packed.slots(frame.channels()).flat_map(Slot::parts);
            sources.extend(slots.map(|x| Self::new(frame, &packed.array, x, strip, frame.reverse)));
        }
        sources
    }

    /// Each value that these hold, in an order along time that the direction does not change.
    pub fn by_channel(frame: &Frame, arrays: &ByChannel<&'a [u8]>, strip: &Strip) -> Vec<Self> {
        let mut sources = Vec::new();
        for array in arrays {
            let Some(array) = array else {
                sources.push(Self::zeros(frame, strip));
                continue;
            };
            let slots = Slot::plain(array.dtype).parts();
            sources.extend(slots.map(|slot| Self::new(frame, array, slot, strip, false)));
        }
        sources
    }

    /// Of any type that the frame allows.
    fn zeros(frame: &Frame, strip: &Strip) -> Self {
        Self {
            slot: Slot { pitch: 0, ..Slot::plain(frame.state_dtype) },
            bytes: cast_slice(&[0u64]),
            first_step: 0,
            step_stride: 0,
            row_stride: 0,
            rows: 1,
            channels: strip.lanes(),
        }
    }

    fn new(
        frame: &Frame,
        array: &Array<&'a [u8]>,
        slot: Slot,
        strip: &Strip,
        flipped: bool,
    ) -> Self {
        let (channel_stride, step_stride) =
            (slot.pitch * slot.dtype.size(), array.stride(frame.time_axis));
        let row_stride = row_axis(frame).map_or(0, |axis| array.stride(axis));
        let origin = slot.offset
            + row_offset(frame, array, strip.rows.start)
            + strip.channels.start * channel_stride;
        let last = array.shape[frame.time_axis].saturating_sub(1);
        let rows =
            if row_stride == strip.channels.len() * channel_stride { 1 } else { strip.rows.len() };
        Self {
            slot,
            bytes: array.memory,
            first_step: if flipped { origin + last * step_stride } else { origin },
            step_stride: if flipped { -(step_stride as isize) } else { step_stride as isize },
            row_stride,
            rows,
            channels: strip.lanes() / rows,
        }
    }

    /// Each row's track, with its bytes at a step. The first of interleaved values speaks for all.
    pub fn tracks(&self) -> impl Iterator<Item = (Track, usize)> {
        let (origin, step_stride) =
            (self.bytes.as_ptr().addr() + self.first_step, self.step_stride);
        let lane_stride = self.slot.pitch * self.slot.dtype.size();
        let leads = self.slot.offset.checked_rem(lane_stride) == Some(0);
        (0..self.rows * usize::from(leads)).map(move |row| {
            let track = Track { origin: origin + row * self.row_stride, step_stride, lane_stride };
            (track, self.channels * lane_stride)
        })
    }

    /// Has the register read these steps where they lie, if they are stored as it would hold them.
    pub fn load(&self, steps: Range<usize>, register: &mut Register<'a>) {
        let (size, stride) = (self.slot.dtype.size(), self.step_stride.unsigned_abs());
        let bytes = self.channels * size;
        if self.rows > 1 || self.slot.pitch != 1 || size < 4 || !bytes.is_multiple_of(VECTOR_BYTES)
        {
            return self.copy(steps, register);
        }
        let shape = (steps.len(), bytes).strides((stride, 1));
        let mut view =
            ArrayView2::from_shape(shape, self.lowest(&steps)).expect("the call was checked");
        if self.step_stride < 0 {
            view.invert_axis(Axis(0));
        }
        register.home = Home::Operand(view);
    }

    pub fn copy(&self, steps: Range<usize>, register: &mut Register<'_>) {
        vectorised(
            #[inline(always)]
            |_| match self.slot.dtype {
                DType::F16 if self.slot.pitch == 1 && !self.is_scattered() => {
                    self.each_row(steps, register, f32::widen_halves)
                }
                DType::F16 => self.gather(steps, register, f16::to_f32),
                DType::BF16 => self.gather(steps, register, bf16::to_f32),
                dtype if dtype.size() == 1 => self.gather::<u8, u32>(steps, register, u32::from),
                dtype if dtype.size() == 4 => self.gather(steps, register, |bits: u32| bits),
                _ => self.gather(steps, register, |bits: u64| bits),
            },
        );
    }

    fn is_scattered(&self) -> bool {
        self.channels < strided::LEAST_ROW || self.slot.pitch > 2
    }

    /// By step, row and channel.
    #[inline(always)]
    fn tile<T: Pod>(&self, steps: Range<usize>) -> ArrayView3<'a, T> {
        let [step_stride, row_stride] =
            [self.step_stride.unsigned_abs(), self.row_stride].map(|bytes| bytes / size_of::<T>());
        let shape = (steps.len(), self.rows, self.channels).strides((
            step_stride,
            row_stride,
            self.slot.pitch,
        ));
        let mut view = ArrayView3::from_shape(shape, cast_slice(self.lowest(&steps)))
            .expect("the call was checked");
        if self.step_stride < 0 {
            view.invert_axis(Axis(0));
        }
        view
    }

    /// The bytes from the first lane of whichever step lies lowest.
    fn lowest(&self, steps: &Range<usize>) -> &'a [u8] {
        self.at(if self.step_stride < 0 { steps.end - 1 } else { steps.start })
    }

    /// The bytes from a step's first lane on.
    #[inline(always)]
    fn at(&self, step: usize) -> &'a [u8] {
        &self.bytes[self.first_step.wrapping_add_signed(step as isize * self.step_stride)..]
    }

    #[inline(always)]
    fn gather<T: Pod, V: Pod>(
        &self,
        steps: Range<usize>,
        register: &mut Register<'_>,
        widen: impl Fn(T) -> V,
    ) {
        if self.is_scattered() {
            let tile = self.tile(steps);
            return strided::copy(tile, register.tile_mut(tile.dim()), widen);
        }
        self.each_row(
            steps,
            register,
            #[inline(always)]
            |stored: &[T], values: &mut [V]| match self.slot.pitch {
                0 => values.fill(widen(stored[0])),
                1 => values.iter_mut().zip(stored).for_each(|(to, &from)| *to = widen(from)),
                // A constant pitch vectorises.
                _ => {
                    let (pairs, last) = stored.as_chunks::<2>();
                    values.iter_mut().zip(pairs).for_each(|(to, from)| *to = widen(from[0]));
                    values[pairs.len()] = widen(last[0]);
                }
            },
        );
    }

    /// Pairs each row's lanes with its elements, from the first that it needs to the last.
    #[inline(always)]
    fn each_row<T: Pod, V: Pod>(
        &self,
        steps: Range<usize>,
        register: &mut Register<'_>,
        read: impl Fn(&[T], &mut [V]),
    ) {
        let length = ((self.channels - 1) * self.slot.pitch + 1) * size_of::<T>();
        for (at, step) in steps.enumerate() {
            let (bytes, lanes) = (self.at(step), register.lanes_mut(at, self.rows * self.channels));
            for (row, values) in lanes.chunks_exact_mut(self.channels).enumerate() {
                read(cast_slice(&bytes[row * self.row_stride..][..length]), values);
            }
        }
    }
}
