//! The interpreter: a thread's registers, and what an instruction does to them.

use std::mem::take;

use bytemuck::Pod;
use jax_ext_ir::{Op, Type};
use num_traits::AsPrimitive;

use super::ports::Source;
use super::register::{Operands, Register};
use super::tape::{Assembler, Instruction, Tape};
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

pub struct Machine {
    pub registers: Vec<Register>,
    /// Those of the present strip.
    pub lanes: usize,
}

impl Machine {
    pub fn new(assembler: &Assembler<'_>) -> Self {
        Self { registers: vec![Register::new(); assembler.registers], lanes: 0 }
    }

    /// Moves to a strip with these parameters, each given with its register.
    pub fn start<'a>(
        &mut self,
        assembler: &Assembler<'_>,
        lanes: usize,
        params: impl Iterator<Item = (Source<'a>, usize)>,
    ) {
        self.lanes = lanes;
        for &(register, ty, bits) in &assembler.constants {
            match ty.bytes() {
                4 => self.registers[register].lanes_mut(lanes).fill(bits as u32),
                _ => self.registers[register].lanes_mut(lanes).fill(bits),
            }
        }
        params.for_each(|(param, register)| param.load(0, &mut self.registers[register]));
        self.execute(&assembler.setup);
    }

    /// Runs a tape on the inputs at `step`.
    pub fn run(&mut self, tape: &Tape, inputs: &[Source<'_>], step: usize) {
        for &(input, register) in &tape.inputs {
            inputs[input].load(step, &mut self.registers[register]);
        }
        self.execute(&tape.instructions);
    }

    /// Copies registers with values of these types out, so that another tape cannot change them.
    pub fn keep(&self, registers: &[usize], types: &[Type], copies: &mut [Register]) {
        for ((&register, ty), copy) in registers.iter().zip(types).zip(copies) {
            copy.copy_bytes(&self.registers[register], self.lanes * ty.bytes());
        }
    }

    pub fn exchange(&mut self, registers: &[usize], others: &mut [Register]) {
        for (&register, other) in registers.iter().zip(others) {
            std::mem::swap(&mut self.registers[register], other);
        }
    }

    fn execute(&mut self, instructions: &[Instruction]) {
        vectorised(
            #[inline(always)]
            |isa| {
                for instruction in instructions {
                    let mut result = take(&mut self.registers[instruction.result]);
                    let [a, b, c] = instruction.sources;
                    let sources = [&self.registers[a], &self.registers[b], &self.registers[c]];
                    apply(
                        instruction,
                        Operands { result: &mut result, sources, lanes: self.lanes },
                        isa,
                    );
                    self.registers[instruction.result] = result;
                }
            },
        );
    }
}

#[inline(always)]
fn apply(instruction: &Instruction, operands: Operands<'_>, isa: Isa) {
    let Instruction { op, ty, from, .. } = *instruction;
    match (op, ty) {
        (Op::Select, _) if ty.bytes() == 4 => select::<u32>(operands),
        (Op::Select, _) => select::<u64>(operands),
        (Op::Bitcast, _) => {
            operands.result.copy_bytes(operands.sources[0], operands.lanes * ty.bytes())
        }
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
fn select<T: Pod>(operands: Operands<'_>) {
    operands.ternary(|holds: u32, chosen: T, other: T| if holds != 0 { chosen } else { other });
}

#[inline(always)]
fn compare<T: Pod + PartialOrd>(op: Op, operands: Operands<'_>) {
    match op {
        Op::Eq => operands.binary(|a: T, b| u32::from(a == b)),
        Op::Ne => operands.binary(|a: T, b| u32::from(a != b)),
        Op::Lt => operands.binary(|a: T, b| u32::from(a < b)),
        _ => operands.binary(|a: T, b| u32::from(a <= b)),
    }
}
