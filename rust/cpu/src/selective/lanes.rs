//! One value for each channel of a block. Spare lanes compute on zeros.

use jax_ext_core::selective::BLOCK_CHANNELS;

use crate::memory::Reader;
use crate::real::Real;
use crate::simd::Isa;

pub type Block<S> = [S; BLOCK_CHANNELS];

#[inline(always)]
pub fn zeros<S: Real>() -> Block<S> {
    [S::zero(); BLOCK_CHANNELS]
}

/// Unlike `array::from_fn`, this is always inlined, and so vectorised.
#[inline(always)]
pub fn by_lane<S: Real>(value: impl Fn(usize) -> S) -> Block<S> {
    let mut block = zeros();
    for (lane, slot) in block.iter_mut().enumerate() {
        *slot = value(lane);
    }
    block
}

/// An operand that was left out is 0.
#[inline(always)]
pub fn read<S: Real>(reader: Option<&Reader<'_>>, slot: usize, width: usize) -> Block<S> {
    let mut block = zeros();
    if let Some(reader) = reader {
        reader.read(slot, &mut block[..width]);
    }
    block
}

/// Of the products, in an order that no width of vectors changes.
#[inline(always)]
pub fn dot<S: Real>(left: &Block<S>, right: &Block<S>, isa: Isa) -> S {
    let mut sums = [S::zero(); 8];
    for (left, right) in left.chunks_exact(8).zip(right.chunks_exact(8)) {
        for lane in 0..8 {
            sums[lane] = isa.mul_add(left[lane], right[lane], sums[lane]);
        }
    }
    let quarter = |lane: usize| sums[lane] + sums[lane + 4];
    (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
}
