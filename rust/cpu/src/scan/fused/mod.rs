//! Fuses a run of cheap 32-bit instructions into one loop of AVX2 machine code.
//!
//! Interpreted, each would load and store all its lanes, which costs several times its arithmetic.
//! Both ways give the same bits.

mod avx2;
mod executable;
mod residents;
#[cfg(test)]
mod tests;

use super::register::{Register, VECTOR_BYTES};
use super::tape::Instruction;
use super::tile::Turns;
pub use avx2::can_fuse;
use executable::{BYTES_AT_ONCE, Executable};
use residents::Residents;

/// The most instructions in a run.
pub const LONGEST_RUN: usize = 64;
/// Each names up to four registers.
const MAX_ARRAYS: usize = 4 * LONGEST_RUN;

pub struct Fused {
    code: Executable,
    /// The registers that the code finds in its table.
    arrays: Vec<usize>,
}

impl Fused {
    /// Computes instructions that [`can_fuse`]. `is_read_later` says which results must be stored.
    pub fn new(instructions: &[Instruction], is_read_later: impl Fn(usize) -> bool) -> Self {
        assert!(instructions.len() <= LONGEST_RUN);
        let (assembly, arrays) = Residents::assemble(instructions, &is_read_later);
        Self { code: Executable::new(assembly), arrays }
    }

    /// How often it pauses at each step.
    pub fn pauses(lanes: usize) -> usize {
        (4 * lanes).div_ceil(BYTES_AT_ONCE)
    }

    #[inline(always)]
    pub fn run(
        &self,
        registers: &mut [Register<'_>],
        lanes: usize,
        turns: Turns,
        pause: impl FnMut(),
    ) {
        let bytes = (4 * lanes).next_multiple_of(VECTOR_BYTES);
        self.code.run(&self.arrays, registers, bytes, turns, pause);
    }
}
