//! Keeps a run's values in vector registers, and stores only those that have to be.

use jax_ext_ir::Op;

use super::avx2::{Assembly, VECTORS, Vector};
use crate::scan::tape::Instruction;

/// The value that a vector holds.
#[derive(Clone, Copy)]
struct Resident {
    register: usize,
    is_stored: bool,
}

pub struct Residents<'a> {
    assembly: Assembly,
    instructions: &'a [Instruction],
    /// Whether anything after the run reads the last value that it puts in a register.
    is_read_later: &'a dyn Fn(usize) -> bool,
    vectors: [Option<Resident>; VECTORS as usize],
    /// The register of each entry in the table.
    arrays: Vec<usize>,
}

impl<'a> Residents<'a> {
    /// The whole run's code, and its table.
    pub fn assemble(
        instructions: &'a [Instruction],
        is_read_later: &'a dyn Fn(usize) -> bool,
    ) -> (Assembly, Vec<usize>) {
        let (assembly, vectors, arrays) = Default::default();
        let mut residents = Self { assembly, instructions, is_read_later, vectors, arrays };
        (0..instructions.len()).for_each(|at| residents.compute(at));
        (residents.assembly, residents.arrays)
    }

    fn compute(&mut self, at: usize) {
        let instruction = &self.instructions[at];
        let sources = instruction.sources.map(|register| self.fetch(register, at));
        let register = instruction.result;
        let is_spent = |register| self.wait(register, at + 1).is_none();
        let is_only_stored = instruction.op == Op::Bitcast && is_spent(register);
        let vector = match instruction.op {
            _ if is_only_stored => sources[0],
            Op::Fma if is_spent(instruction.sources[2]) => sources[2],
            _ => self.vacate(at),
        };
        if !is_only_stored {
            self.assembly.compute(instruction, vector, sources);
        }

        let is_last = self.instructions[at + 1..].iter().all(|later| later.result != register);
        let is_stored = is_last && (self.is_read_later)(register);
        if is_stored {
            self.store(vector, register);
        }
        self.vectors.iter_mut().for_each(|held| _ = held.take_if(|x| x.register == register));
        if !is_only_stored {
            self.vectors[usize::from(vector)] = Some(Resident { register, is_stored });
        }
    }

    fn fetch(&mut self, register: usize, at: usize) -> Vector {
        let holds =
            |&x: &Vector| self.vectors[usize::from(x)].is_some_and(|x| x.register == register);
        (0..VECTORS).find(holds).unwrap_or_else(|| {
            let (vector, entry) = (self.vacate(at), self.entry(register));
            self.assembly.load(vector, entry);
            self.vectors[usize::from(vector)] = Some(Resident { register, is_stored: true });
            vector
        })
    }

    /// Frees the vector whose value is read last, from the instruction at `at` on.
    fn vacate(&mut self, at: usize) -> Vector {
        let wait = |vector: &Vector| self.wait(self.vectors[usize::from(*vector)]?.register, at);
        let vector = (0..VECTORS).max_by_key(|x| wait(x).unwrap_or(usize::MAX)).unwrap_or(0);
        let is_needed = wait(&vector).is_some();
        if let Some(Resident { register, is_stored: false }) =
            self.vectors[usize::from(vector)].take()
            && is_needed
        {
            self.store(vector, register);
        }
        vector
    }

    /// The instructions until a register's present value is read, if it is.
    fn wait(&self, register: usize, at: usize) -> Option<usize> {
        let mut rest = self.instructions[at..].iter().take_while(|x| x.result != register);
        rest.position(|instruction| instruction.sources.contains(&register))
    }

    fn store(&mut self, vector: Vector, register: usize) {
        let entry = self.entry(register);
        self.assembly.store(vector, entry);
    }

    fn entry(&mut self, register: usize) -> usize {
        self.arrays.iter().position(|&known| known == register).unwrap_or_else(|| {
            self.arrays.push(register);
            self.arrays.len() - 1
        })
    }
}
