//! One value for each channel of a block. Spare lanes compute on zeros.

use crate::memory::Reader;
use crate::real::Real;
use crate::simd::Isa;

/// `L` is a multiple of 8.
pub type Block<S, const L: usize> = [S; L];

#[inline(always)]
pub fn zeros<S: Real, const L: usize>() -> Block<S, L> {
    [S::zero(); L]
}

/// Unlike `array::from_fn`, this is always inlined, and so vectorised.
#[inline(always)]
pub fn by_lane<S: Real, const L: usize>(value: impl Fn(usize) -> S) -> Block<S, L> {
    let mut block = zeros();
    for (lane, slot) in block.iter_mut().enumerate() {
        *slot = value(lane);
    }
    block
}

/// An operand that was left out is 0.
#[inline(always)]
pub fn read<S: Real, const L: usize>(
    reader: Option<&Reader<'_>>,
    slot: usize,
    width: usize,
) -> Block<S, L> {
    let mut block = zeros();
    if let Some(reader) = reader {
        reader.read(slot, &mut block[..width]);
    }
    block
}

/// Of the products, in an order that no width of vectors changes.
#[inline(always)]
pub fn dot<S: Real, const L: usize>(left: &Block<S, L>, right: &Block<S, L>, isa: Isa) -> S {
    let mut sums = [S::zero(); 8];
    for (left, right) in left.chunks_exact(8).zip(right.chunks_exact(8)) {
        for lane in 0..8 {
            sums[lane] = isa.mul_add(left[lane], right[lane], sums[lane]);
        }
    }
    let quarter = |lane: usize| sums[lane] + sums[lane + 4];
    (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
}
