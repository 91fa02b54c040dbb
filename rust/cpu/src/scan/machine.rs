//! The interpreter: a thread's registers, and what an instruction does to them.

use std::mem::take;
use std::ops::Range;

use bytemuck::Pod;
use jax_ext_ir::{Op, Type};
use num_traits::AsPrimitive;

use super::prefetcher::Prefetcher;
use super::register::{Operands, Register};
use super::sink::Sink;
use super::source::Source;
use super::tape::{Instruction, Setup, Stage, Tape};
use super::tile::Turns;
use super::{floats, integers};
use crate::simd::{Isa, vectorised};

/// Evaluates `$body` with `$name` as the Rust type that holds values of `$ty`.
macro_rules! with_type {
    ($ty:expr, $name:ident => $body:expr) => {
        with_type!($ty, $name, $body, Bool u32, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64)
    };
    ($ty:expr, $name:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $ty {
            $(Type::$variant => {
                type $name = $rust;
                $body
            })*
        }
    };
}

pub struct Machine<'a> {
    setup: &'a Setup,
    tile_steps: usize,
    pub registers: Vec<Register<'a>>,
    /// Those of the present strip.
    pub lanes: usize,
}

impl<'a> Machine<'a> {
    pub fn new(setup: &'a Setup, tile_steps: usize) -> Self {
        let registers = setup.has_steps.iter().map(|_| Register::default()).collect();
        Self { setup, tile_steps, registers, lanes: 0 }
    }

    /// Moves to a strip with these parameters.
    pub fn start(&mut self, lanes: usize, params: &[Source<'a>]) {
        let setup = self.setup;
        self.lanes = lanes;
        for (register, &has_steps) in self.registers.iter_mut().zip(&setup.has_steps) {
            register.clear(if has_steps { self.tile_steps } else { 1 }, lanes * setup.value_bytes);
        }
        for &(register, ty, bits) in &setup.constants {
            match ty.bytes() {
                4 => self.registers[register].lanes_mut(0, lanes).fill(bits as u32),
                _ => self.registers[register].lanes_mut(0, lanes).fill(bits),
            }
        }
        self.fill(&setup.params, params, 0);
        setup
            .stages
            .iter()
            .for_each(|x| self.execute(x, Turns::only(0), &mut Prefetcher::default()));
    }

    /// Fills registers without steps, from one slot of each source.
    pub fn fill(&mut self, registers: &[usize], sources: &[Source<'a>], slot: usize) {
        for (&register, source) in registers.iter().zip(sources) {
            source.copy(slot..slot + 1, &mut self.registers[register]);
        }
    }

    /// Writes such registers to the next slot of each sink.
    pub fn store(&self, registers: &[usize], sinks: &mut [Sink<'a>]) {
        for sink in sinks {
            sink.store(Turns::forward(1), |value| &self.registers[registers[value]]);
        }
    }

    /// Makes these steps the tile that tapes read.
    pub fn load(&mut self, inputs: &[Source<'a>], steps: &Range<usize>) {
        for &(input, register) in self.setup.inputs.iter().filter(|x| x.0 < inputs.len()) {
            inputs[input].load(steps.clone(), &mut self.registers[register]);
        }
    }

    /// For an input that has no source, if it is read.
    pub fn input_register(&mut self, input: usize) -> Option<&mut Register<'a>> {
        let &(_, register) = self.setup.inputs.iter().find(|x| x.0 == input)?;
        Some(&mut self.registers[register])
    }

    pub fn run(&mut self, tape: &Tape, turns: Turns, ahead: &mut Prefetcher) {
        self.run_early(tape, turns, ahead);
        self.run_chained(tape, turns, ahead);
    }

    pub fn run_early(&mut self, tape: &Tape, turns: Turns, ahead: &mut Prefetcher) {
        tape.early.iter().for_each(|stage| self.execute(stage, turns, ahead));
    }

    pub fn run_chained(&mut self, tape: &Tape, turns: Turns, ahead: &mut Prefetcher) {
        if let [only] = &tape.chained[..] {
            return self.execute(only, turns, ahead);
        }
        for step in turns.steps() {
            tape.chained.iter().for_each(|stage| self.execute(stage, Turns::only(step), ahead));
        }
    }

    /// Has `run` take these turns of a tape, and writes its outputs to the next tile of each sink.
    pub fn writing(
        &mut self,
        tape: &Tape,
        sinks: &mut [Sink<'a>],
        turns: Turns,
        run: impl FnOnce(&mut Self),
    ) {
        for sink in sinks.iter_mut().filter(|sink| sink.lends) {
            sink.lend(turns, &mut self.registers[tape.outputs[sink.first]]);
        }
        run(self);
        for sink in sinks.iter_mut().filter(|sink| !sink.lends) {
            sink.store(turns, |value| &self.registers[tape.outputs[value]]);
        }
    }

    fn execute(&mut self, stage: &Stage, turns: Turns, ahead: &mut Prefetcher) {
        match stage {
            Stage::Fused(run) => run.run(&mut self.registers, self.lanes, turns, || ahead.pause()),
            Stage::Interpreted(instruction) => self.interpret(instruction, turns, ahead),
        }
    }

    fn interpret(&mut self, instruction: &Instruction, turns: Turns, ahead: &mut Prefetcher) {
        let (mut result, lanes) = (take(&mut self.registers[instruction.result]), self.lanes);
        let sources = instruction.sources.map(|register| &self.registers[register]);
        vectorised(
            #[inline(always)]
            |isa| {
                for step in turns.steps() {
                    apply(instruction, Operands { result: &mut result, sources, step, lanes }, isa);
                    ahead.pause();
                }
            },
        );
        self.registers[instruction.result] = result;
    }
}

#[inline(always)]
fn apply(instruction: &Instruction, operands: Operands<'_, '_>, isa: Isa) {
    let Instruction { op, ty, from, .. } = *instruction;
    match (op, ty) {
        (Op::Select, _) if ty.bytes() == 4 => select::<u32>(operands),
        (Op::Select, _) => select::<u64>(operands),
        (Op::Bitcast, _) if ty.bytes() == 4 => operands.unary(|bits: u32| bits),
        (Op::Bitcast, _) => operands.unary(|bits: u64| bits),
        (Op::Convert, _) => {
            with_type!(from, A => with_type!(ty, B => operands.unary::<A, B>(A::as_)))
        }
        (Op::Eq | Op::Ne | Op::Lt | Op::Le, _) => with_type!(from, A => compare::<A>(op, operands)),
        (_, Type::F32) => floats::apply_f32(op, operands, isa),
        (_, Type::F64) => floats::apply::<f64>(op, operands, isa),
        (_, Type::Bool | Type::U32) => integers::apply::<u32>(op, operands),
        (_, Type::I32) => integers::apply::<i32>(op, operands),
        (_, Type::U64) => integers::apply::<u64>(op, operands),
        (_, Type::I64) => integers::apply::<i64>(op, operands),
    }
}

#[inline(always)]
fn select<T: Pod>(operands: Operands<'_, '_>) {
    operands.ternary(|holds: u32, chosen: T, other: T| if holds != 0 { chosen } else { other });
}

#[inline(always)]
fn compare<T: Pod + PartialOrd>(op: Op, operands: Operands<'_, '_>) {
    match op {
        Op::Eq => operands.binary(|a: T, b| u32::from(a == b)),
        Op::Ne => operands.binary(|a: T, b| u32::from(a != b)),
        Op::Lt => operands.binary(|a: T, b| u32::from(a < b)),
        _ => operands.binary(|a: T, b| u32::from(a <= b)),
    }
}
