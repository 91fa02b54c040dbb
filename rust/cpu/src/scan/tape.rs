//! A program's values as instructions on numbered registers.

use jax_ext_ir::{Op, Type};

use super::fused::{Fused, LONGEST_RUN, can_fuse};

#[derive(Clone, Copy)]
pub struct Instruction {
    pub op: Op,
    pub ty: Type,
    /// That of the first operand.
    pub from: Type,
    /// Never one of the sources.
    pub result: usize,
    pub sources: [usize; 3],
}

impl Instruction {
    pub fn copy(ty: Type, source: usize, result: usize) -> Self {
        Self { op: Op::Bitcast, ty, from: ty, result, sources: [source; 3] }
    }
}

pub enum Stage {
    Interpreted(Instruction),
    Fused(Fused),
}

/// What takes some of a program's values over a tile.
#[derive(Default)]
pub struct Tape {
    /// They wait for nothing that is carried, so each takes the whole tile before the next begins.
    pub early: Vec<Stage>,
    /// They take each step in turn, and end by handing on what is carried.
    pub chained: Vec<Stage>,
    /// The registers in which it leaves its outputs.
    pub outputs: Vec<usize>,
}

/// What all of a program's tapes share.
#[derive(Default)]
pub struct Setup {
    /// For each register, whether it has a value for each step of a tile.
    pub has_steps: Vec<bool>,
    /// Those of the widest type.
    pub value_bytes: usize,
    /// The inputs that are read, each with its register.
    pub inputs: Vec<(usize, usize)>,
    /// The rest is the same at every step, and is put in place once for each strip.
    pub constants: Vec<(usize, Type, u64)>,
    pub params: Vec<usize>,
    pub stages: Vec<Stage>,
}

/// Fuses what it can. `is_result` says which registers are read after the last instruction.
pub fn stages(instructions: &[Instruction], is_result: impl Fn(usize) -> bool) -> Vec<Stage> {
    let fuses = |x: &Instruction| can_fuse(x.op, x.ty, x.from);
    let runs =
        instructions.chunk_by(|a, b| fuses(a) && fuses(b)).flat_map(|x| x.chunks(LONGEST_RUN));
    let mut later = instructions;
    let stage = |run: &[Instruction]| {
        later = &later[run.len()..];
        let is_read_later = |register| {
            let next = later.iter().find(|x| x.result == register || x.sources.contains(&register));
            next.map_or_else(|| is_result(register), |instruction| instruction.result != register)
        };
        if fuses(&run[0]) {
            Stage::Fused(Fused::new(run, is_read_later))
        } else {
            Stage::Interpreted(run[0])
        }
    };
    runs.map(stage).collect()
}
