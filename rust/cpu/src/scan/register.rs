//! One value for each lane of a strip, at each step of a tile or at all alike.

use std::mem::take;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use ndarray::{ArrayView2, ArrayView3, ArrayViewMut2, ArrayViewMut3, ShapeBuilder};

use crate::prefetch::CACHE_LINE;

/// A step's lanes can be read and written to the end of their last vector.
pub const VECTOR_BYTES: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u64; 8]);

/// Values of any type. A bool is a `u32` that is 0 or 1. The default has no room.
#[derive(Default)]
pub struct Register<'a> {
    room: Vec<CacheLine>,
    /// The bytes from one step to the next in its room, or 0 if it has only one.
    stride: usize,
    pub home: Home<'a>,
}

/// Where a register's values are. Views are by step and byte.
#[derive(Default)]
pub enum Home<'a> {
    #[default]
    Room,
    Operand(ArrayView2<'a, u8>),
    Result(ArrayViewMut2<'a, u8>),
}

impl Register<'_> {
    /// Makes room for so many bytes at each of so many steps, and moves there.
    pub fn clear(&mut self, steps: usize, bytes: usize) {
        let bytes = bytes.next_multiple_of(VECTOR_BYTES);
        let mut room = take(&mut self.room);
        room.resize((steps * bytes).div_ceil(CACHE_LINE), CacheLine::zeroed());
        *self = Self { room, stride: if steps > 1 { bytes } else { 0 }, home: Home::Room };
    }

    #[inline(always)]
    pub fn lanes<T: Pod>(&self, step: usize, count: usize) -> &[T] {
        let bytes: &[u8] = match &self.home {
            Home::Room => &cast_slice(&self.room)[step * self.stride..],
            Home::Operand(steps) => steps.row(step).to_slice().expect("lanes are contiguous"),
            Home::Result(steps) => steps.row(step).to_slice().expect("lanes are contiguous"),
        };
        cast_slice(&bytes[..count * size_of::<T>()])
    }

    #[inline(always)]
    pub fn lanes_mut<T: Pod>(&mut self, step: usize, count: usize) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.home {
            Home::Room => &mut cast_slice_mut(&mut self.room)[step * self.stride..],
            Home::Operand(_) => unreachable!("an operand is only read"),
            Home::Result(steps) => steps.row_mut(step).into_slice().expect("lanes are contiguous"),
        };
        cast_slice_mut(&mut bytes[..count * size_of::<T>()])
    }

    /// Its room by step, row and channel.
    pub fn tile<T: Pod>(&self, shape: (usize, usize, usize)) -> ArrayView3<'_, T> {
        let shape = shape.strides((self.stride / size_of::<T>(), shape.2, 1));
        ArrayView3::from_shape(shape, cast_slice(&self.room)).expect("it has the room")
    }

    pub fn tile_mut<T: Pod>(&mut self, shape: (usize, usize, usize)) -> ArrayViewMut3<'_, T> {
        let shape = shape.strides((self.stride / size_of::<T>(), shape.2, 1));
        ArrayViewMut3::from_shape(shape, cast_slice_mut(&mut self.room)).expect("it has the room")
    }

    /// Where its first step starts, and the stride. It must have these `bytes` at so many `steps`.
    #[inline(always)]
    pub fn span(&mut self, steps: usize, bytes: usize, writes: bool) -> (*const u8, isize) {
        let (has_room, start, stride) = match &mut self.home {
            Home::Room => (
                (steps - 1) * self.stride + bytes <= size_of_val(&self.room[..]),
                self.room.as_mut_ptr().cast_const().cast(),
                self.stride as isize,
            ),
            Home::Operand(x) => (!writes && holds(x, steps, bytes), x.as_ptr(), x.strides()[0]),
            Home::Result(x) => {
                (holds(&x.view(), steps, bytes), x.as_mut_ptr().cast_const(), x.strides()[0])
            }
        };
        assert!(has_room);
        (start, stride)
    }
}

#[inline(always)]
fn holds(view: &ArrayView2<'_, u8>, steps: usize, bytes: usize) -> bool {
    view.nrows() >= steps && view.ncols() >= bytes && view.strides()[1] == 1
}

/// An instruction's registers, at one step.
pub struct Operands<'r, 'a> {
    pub result: &'r mut Register<'a>,
    pub sources: [&'r Register<'a>; 3],
    pub step: usize,
    pub lanes: usize,
}

impl Operands<'_, '_> {
    /// With the spare lanes of the last vector of `T`s too.
    #[inline(always)]
    pub fn in_whole_vectors<T>(self) -> Self {
        Self { lanes: self.lanes.next_multiple_of(VECTOR_BYTES / size_of::<T>()), ..self }
    }

    #[inline(always)]
    pub fn unary<A: Pod, R: Pod>(self, op: impl Fn(A) -> R) {
        let Self { result, sources: [a, ..], step, lanes } = self;
        let a = a.lanes(step, lanes);
        each_lane(
            result.lanes_mut(step, lanes),
            a,
            a,
            a,
            #[inline(always)]
            |a, _, _| op(a),
        );
    }

    #[inline(always)]
    pub fn binary<A: Pod, R: Pod>(self, op: impl Fn(A, A) -> R) {
        let Self { result, sources: [a, b, _], step, lanes } = self;
        let (a, b) = (a.lanes(step, lanes), b.lanes(step, lanes));
        each_lane(
            result.lanes_mut(step, lanes),
            a,
            b,
            b,
            #[inline(always)]
            |a, b, _| op(a, b),
        );
    }

    #[inline(always)]
    pub fn ternary<A: Pod, B: Pod, C: Pod, R: Pod>(self, op: impl Fn(A, B, C) -> R) {
        let Self { result, sources: [a, b, c], step, lanes } = self;
        let (a, b, c) = (a.lanes(step, lanes), b.lanes(step, lanes), c.lanes(step, lanes));
        each_lane(result.lanes_mut(step, lanes), a, b, c, op);
    }
}

/// As arguments, the slices are known not to overlap.
#[inline(always)]
fn each_lane<A: Pod, B: Pod, C: Pod, R>(
    result: &mut [R],
    a: &[A],
    b: &[B],
    c: &[C],
    op: impl Fn(A, B, C) -> R,
) {
    // Indexing could panic, which would leave the last vector's lanes to a scalar loop.
    for (((result, &a), &b), &c) in result.iter_mut().zip(a).zip(b).zip(c) {
        *result = op(a, b, c);
    }
}
