//! Runs machine code.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use memmap2::{Mmap, MmapMut};

use super::MAX_ARRAYS;
use super::avx2::{Assembly, is_available};
use crate::scan::register::{Register, VECTOR_BYTES};
use crate::scan::tile::Turns;

/// What the code takes of each array in one call.
pub const BYTES_AT_ONCE: usize = 512;

/// Takes a table of arrays, and the bytes of each at which to begin and end.
type Loop = unsafe extern "C" fn(*const MaybeUninit<*const u8>, usize, usize);

pub struct Executable {
    memory: Mmap,
    /// For each entry of the table, whether the code writes through it.
    writes: Vec<bool>,
}

impl Executable {
    pub fn new(assembly: Assembly) -> Self {
        assert!(is_available());
        let (code, writes) = assembly.finish();
        let mapped = MmapMut::map_anon(code.len()).and_then(|mut memory| {
            memory.copy_from_slice(&code);
            memory.make_exec()
        });
        Self { memory: mapped.expect("XLA needs executable memory too"), writes }
    }

    /// `arrays` has the register for each entry of the table.
    #[inline(always)]
    pub fn run(
        &self,
        arrays: &[usize],
        registers: &mut [Register<'_>],
        bytes: usize,
        turns: Turns,
        mut pause: impl FnMut(),
    ) {
        assert!(arrays.len() == self.writes.len() && bytes.is_multiple_of(VECTOR_BYTES));
        let mut table = [MaybeUninit::uninit(); MAX_ARRAYS];
        let mut strides = [MaybeUninit::uninit(); MAX_ARRAYS];
        let (table, strides) = (&mut table[..arrays.len()], &mut strides[..arrays.len()]);
        for (at, (&register, &writes)) in arrays.iter().zip(&self.writes).enumerate() {
            let (start, stride) = registers[register].span(turns.end(), bytes, writes);
            table[at].write(start.wrapping_offset(turns.step(0) as isize * stride));
            strides[at].write(turns.direction * stride);
        }
        // SAFETY: `Assembly` makes only functions of this type, for a processor that was checked.
        let code: Loop = unsafe { std::mem::transmute(self.memory.as_ptr()) };
        for turn in 0..turns.count {
            for (entry, stride) in table.iter_mut().zip(&*strides).filter(|_| turn > 0) {
                // SAFETY: both were written above.
                entry.write(unsafe { entry.assume_init().wrapping_offset(stride.assume_init()) });
            }
            for begin in (0..bytes).step_by(BYTES_AT_ONCE) {
                // SAFETY: the code reads only these entries, and touches whole vectors in this range
                // of each. `span` has checked that they have `bytes` at this step, and may be written
                // where the code does so. Their registers are distinct, and borrowed for the call.
                unsafe { code(table.as_ptr(), begin, bytes.min(begin + BYTES_AT_ONCE)) };
                pause();
            }
        }
    }
}
