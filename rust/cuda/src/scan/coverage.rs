//! Kernels of sample cell programs on every engine, for [`crate::covering_programs`].

use jax_ext_core::{DType, Slot};
use jax_ext_ir::samples::{CLAMPED, FILTER, PULL_BACK, READ_OUT, every_operation};
use jax_ext_ir::{Cell, Direction, Type, Variation};

use super::choice::choose_tiling;
use super::variant::Variant;
use crate::Program;
use crate::coverage::DEVICE;

/// Rows, steps and channels for the split, folded, parallel and solo engines.
const SHAPES: [[usize; 3]; 4] = [[1, 4096, 512], [4096, 4096, 1], [8, 4096, 1536], [64, 8, 4096]];

pub fn covering_programs() -> Vec<Program> {
    let samples = [
        (CLAMPED, Direction::Forward),
        (FILTER, Direction::Forward),
        (PULL_BACK, Direction::Backward),
        (READ_OUT, Direction::Forward),
    ];
    let mut programs = Vec::new();
    for (sample, (text, direction)) in samples.into_iter().enumerate() {
        for (index, shape) in SHAPES.into_iter().enumerate() {
            let has_flags = (sample + index) % 2 == 1;
            let float = [DType::F32, DType::BF16, DType::F16][(sample + index) % 3];
            programs.push(program(
                text,
                Variation { direction, has_flags, has_inits: has_flags },
                float,
                shape,
            ));
        }
    }
    let plain = Variation { direction: Direction::Forward, has_flags: false, has_inits: false };
    programs.push(program(&every_operation(), plain, DType::F32, SHAPES[2]));
    programs
}

fn program(
    text: &str,
    variation: Variation,
    float: DType,
    [rows, steps, channels]: [usize; 3],
) -> Program {
    let cell = Cell::compile(text, variation).expect("the samples are valid");
    let slot = |ty| {
        let dtype = if ty == Type::F32 { float } else { DType::holding(ty) };
        Slot { dtype, offset: 0, pitch: 1 }
    };
    let mut inputs: Vec<_> = cell.program.inputs.iter().copied().map(slot).collect();
    if variation.has_flags {
        inputs.pop();
        inputs.push(Slot { dtype: DType::U8, offset: 0, pitch: 0 });
    }
    let outputs = cell.program.outputs.iter().map(|&x| slot(cell.program.graph.ty(x))).collect();
    let interval = Some(cell.interval().min(cell.longest_slice()));
    let variant = Variant { cell: &cell, inputs, outputs, interval, batch_axes: 1 };
    let mut work = variant.workload(rows * channels, steps, 1 << channels.trailing_zeros());
    work.step_stride = channels;
    variant.program(choose_tiling(&work, DEVICE))
}
