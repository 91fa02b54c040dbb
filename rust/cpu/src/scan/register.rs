//! One value for each lane of a strip.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

/// The widest strip.
pub const LANES: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u64; 8]);

/// Room for values of any type. A bool is a `u32` that is 0 or 1. The default has no room.
#[derive(Clone, Default)]
pub struct Register(Box<[CacheLine]>);

impl Register {
    pub fn new() -> Self {
        Self(vec![CacheLine::zeroed(); LANES / 8].into())
    }

    #[inline(always)]
    pub fn lanes<T: Pod>(&self, count: usize) -> &[T] {
        &cast_slice(&self.0)[..count]
    }

    #[inline(always)]
    pub fn lanes_mut<T: Pod>(&mut self, count: usize) -> &mut [T] {
        &mut cast_slice_mut(&mut self.0)[..count]
    }

    pub fn copy_bytes(&mut self, source: &Self, count: usize) {
        self.lanes_mut::<u8>(count).copy_from_slice(source.lanes(count));
    }
}

/// An instruction's registers.
pub struct Operands<'a> {
    pub result: &'a mut Register,
    pub sources: [&'a Register; 3],
    pub lanes: usize,
}

impl Operands<'_> {
    #[inline(always)]
    pub fn unary<A: Pod, R: Pod>(self, op: impl Fn(A) -> R) {
        self.ternary(
            #[inline(always)]
            |a, _: u32, _: u32| op(a),
        );
    }

    #[inline(always)]
    pub fn binary<A: Pod, R: Pod>(self, op: impl Fn(A, A) -> R) {
        self.ternary(
            #[inline(always)]
            |a, b, _: u32| op(a, b),
        );
    }

    #[inline(always)]
    pub fn ternary<A: Pod, B: Pod, C: Pod, R: Pod>(self, op: impl Fn(A, B, C) -> R) {
        let Self { result, sources: [a, b, c], lanes } = self;
        each_lane(result.lanes_mut(lanes), a.lanes(lanes), b.lanes(lanes), c.lanes(lanes), op);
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
    for lane in 0..result.len() {
        result[lane] = op(a[lane], b[lane], c[lane]);
    }
}
