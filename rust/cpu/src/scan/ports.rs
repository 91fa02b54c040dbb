//! Moves one value of a strip between an array and a register, a step at a time.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use jax_ext_core::{Array, DType, Frame, Packed, Slot};
use ndarray::ArrayViewMut3;

use super::register::Register;
use crate::memory::row_offset;
use crate::prefetch::Track;
use crate::real::Real;
use crate::simd::vectorised;
use crate::strip::{Strip, row_axis};
use crate::strips::Strips;

/// One value of an operand.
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
        let slots =
            arrays.iter().flat_map(|x| x.slots(frame.channels()).map(move |slot| (&x.array, slot)));
        slots.map(|(array, slot)| Self::new(frame, array, slot, strip, frame.reverse)).collect()
    }

    /// An array with one value for each channel, in an order that the direction does not change.
    pub fn of_rows(frame: &Frame, array: &Array<&'a [u8]>, strip: &Strip) -> Self {
        Self::new(frame, array, Slot { dtype: array.dtype, offset: 0, pitch: 1 }, strip, false)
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

    /// Starts to load a step, which need not exist.
    pub fn prefetch(&self, step: isize) {
        let (origin, lane_stride) = (
            self.bytes.as_ptr().addr() + self.first_step,
            self.slot.pitch * self.slot.dtype.size(),
        );
        for row in 0..self.rows {
            let track = Track {
                origin: origin + row * self.row_stride,
                step_stride: self.step_stride,
                lane_stride,
            };
            track.prefetch_step(step, self.channels);
        }
    }

    pub fn load(&self, step: usize, register: &mut Register) {
        vectorised(
            #[inline(always)]
            |_| match self.slot.dtype {
                DType::F16 if self.slot.pitch == 1 => {
                    self.each_row(step, register, f32::widen_halves)
                }
                DType::F16 => self.gather(step, register, f16::to_f32),
                DType::BF16 => self.gather(step, register, bf16::to_f32),
                dtype if dtype.size() == 1 => self.gather::<u8, u32>(step, register, u32::from),
                dtype if dtype.size() == 4 => self.gather(step, register, |bits: u32| bits),
                _ => self.gather(step, register, |bits: u64| bits),
            },
        );
    }

    #[inline(always)]
    fn gather<T: Pod, V: Pod>(&self, step: usize, register: &mut Register, widen: impl Fn(T) -> V) {
        self.each_row(
            step,
            register,
            #[inline(always)]
            |stored: &[T], values: &mut [V]| match self.slot.pitch {
                0 => values.fill(widen(stored[0])),
                1 => values.iter_mut().zip(stored).for_each(|(to, &from)| *to = widen(from)),
                pitch => values
                    .iter_mut()
                    .zip(stored.iter().step_by(pitch))
                    .for_each(|(to, &from)| *to = widen(from)),
            },
        );
    }

    /// Pairs each row's lanes with its elements, from the first that it needs to the last.
    #[inline(always)]
    fn each_row<T: Pod, V: Pod>(
        &self,
        step: usize,
        register: &mut Register,
        read: impl Fn(&[T], &mut [V]),
    ) {
        let start = self.first_step.wrapping_add_signed(step as isize * self.step_stride);
        let bytes = ((self.channels - 1) * self.slot.pitch + 1) * size_of::<T>();
        let rows = register.lanes_mut(self.rows * self.channels).chunks_exact_mut(self.channels);
        for (row, values) in rows.enumerate() {
            read(cast_slice(&self.bytes[start + row * self.row_stride..][..bytes]), values);
        }
    }
}

/// One block of a result, which has `parts` values for each channel.
pub struct Sink<'a> {
    dtype: DType,
    /// By step, row and byte.
    bytes: ArrayViewMut3<'a, u8>,
    pub parts: usize,
    flipped: bool,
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
        arrays
            .into_iter()
            .flat_map(|x| Self::of_blocks(x, frame.steps(), frame.reverse, strips))
            .collect()
    }

    /// An array with `slots` values for each channel, in an order that the direction does not change.
    pub fn of_rows(array: Array<&'a mut [u8]>, slots: usize, strips: Strips) -> Sinks<'a> {
        Self::of_blocks(Packed::plain(array), slots, false, strips)
            .next()
            .expect("it has one block")
    }

    fn of_blocks(
        packed: Packed<&'a mut [u8]>,
        steps: usize,
        flipped: bool,
        strips: Strips,
    ) -> impl Iterator<Item = Sinks<'a>> {
        let (dtype, parts) = (packed.array.dtype.real(), packed.parts);
        let blocks = strips.views(packed.array.memory, steps, packed.blocks, parts * dtype.size());
        blocks.map(move |views| {
            Box::new(views.map(move |bytes| Self { dtype, bytes, parts, flipped })) as Sinks<'a>
        })
    }

    pub fn store(&mut self, step: usize, part: usize, register: &Register) {
        vectorised(
            #[inline(always)]
            |_| match self.dtype {
                DType::F16 if self.parts == 1 => {
                    self.each_row(step, register, f32::narrow_to_halves)
                }
                DType::F16 => self.scatter(step, part, register, f16::from_f32),
                DType::BF16 => self.scatter(step, part, register, bf16::from_f32),
                dtype if dtype.size() == 1 => {
                    self.scatter(step, part, register, |bit: u32| bit as u8)
                }
                dtype if dtype.size() == 4 => self.scatter(step, part, register, |bits: u32| bits),
                _ => self.scatter(step, part, register, |bits: u64| bits),
            },
        );
    }

    #[inline(always)]
    fn scatter<V: Pod, T: Pod>(
        &mut self,
        step: usize,
        part: usize,
        register: &Register,
        narrow: impl Fn(V) -> T,
    ) {
        let parts = self.parts;
        self.each_row(
            step,
            register,
            #[inline(always)]
            |values: &[V], stored: &mut [T]| match parts {
                1 => stored.iter_mut().zip(values).for_each(|(to, &from)| *to = narrow(from)),
                _ => stored[part..]
                    .iter_mut()
                    .step_by(parts)
                    .zip(values)
                    .for_each(|(to, &from)| *to = narrow(from)),
            },
        );
    }

    #[inline(always)]
    fn each_row<V: Pod, T: Pod>(
        &mut self,
        step: usize,
        register: &Register,
        write: impl Fn(&[V], &mut [T]),
    ) {
        let (steps, rows, bytes) = self.bytes.dim();
        let channels = bytes / (self.parts * size_of::<T>());
        let values = register.lanes(rows * channels);
        let mut stored = self
            .bytes
            .index_axis_mut(ndarray::Axis(0), if self.flipped { steps - 1 - step } else { step });
        if let Some(all) = stored.as_slice_mut() {
            return write(values, cast_slice_mut(all));
        }
        for (row, values) in stored.outer_iter_mut().zip(values.chunks_exact(channels)) {
            write(values, cast_slice_mut(row.into_slice().expect("channels are contiguous")));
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

/// Writes one register for each value that `sinks` hold.
pub fn store_all<'a>(
    sinks: &mut [Sink<'_>],
    step: usize,
    mut registers: impl Iterator<Item = &'a Register>,
) {
    for sink in sinks {
        (0..sink.parts)
            .zip(&mut registers)
            .for_each(|(part, register)| sink.store(step, part, register));
    }
}

/// The results that a call wants of those that it may, with the index of each.
pub fn wanted<'a>(
    arrays: Vec<Option<Array<&'a mut [u8]>>>,
    strips: Strips,
) -> (Vec<usize>, Vec<Sinks<'a>>) {
    let given = arrays.into_iter().enumerate().filter_map(|(index, array)| Some((index, array?)));
    given.map(|(index, array)| (index, Sink::of_rows(array, 1, strips))).unzip()
}
