//! Cell programs on every engine.

use jax_ext_core::DType::{self, BF16, C64, C128, F16, F32, F64, U8};
use jax_ext_core::scan::{Backward, Forward, Options};
use jax_ext_core::v1;
use jax_ext_ir::samples::{CLAMPED, FILTER, GATED, PULL_BACK, READ_OUT, every_operation};
use jax_ext_ir::{Cell, Direction, Type, Variation};

use super::arrays::{Arrays, frame};
use super::cover_pairs;
use crate::device::H100;
use crate::{Launch, plan_scan_backward, plan_scan_forward};

/// Rows, steps and channels for the split, folded, parallel and solo engines.
const SHAPES: [[usize; 3]; 4] = [[1, 4096, 512], [4096, 4096, 1], [8, 4096, 1536], [64, 8, 4096]];
const PROGRAMS: [&str; 5] = [CLAMPED, FILTER, GATED, PULL_BACK, READ_OUT];
/// Of data and of arithmetic.
const LINEAR_DTYPES: [(DType, DType); 5] =
    [(BF16, F32), (F16, F64), (C64, C64), (C64, C128), (C128, C128)];

pub fn launches() -> Vec<Launch> {
    let programs = cover_pairs(&[PROGRAMS.len(), SHAPES.len(), 3, 3], |choice| {
        program(PROGRAMS[choice[0]], SHAPES[choice[1]], [F32, BF16, F16][choice[2]], choice[3])
    });
    let linear = cover_pairs(&[LINEAR_DTYPES.len(), SHAPES.len(), 2, 2], |choice| {
        linear(LINEAR_DTYPES[choice[0]], SHAPES[choice[1]], choice[2] == 1, choice[3] == 1)
    });
    let all = program(&every_operation(), SHAPES[2], F32, 0).expect("the sample is valid");
    [programs, linear, all].into_iter().flatten().collect()
}

fn program(text: &str, shape: [usize; 3], float: DType, flags: usize) -> Option<Vec<Launch>> {
    let backward = text.contains("adjoint");
    let direction = if backward { Direction::Backward } else { Direction::Forward };
    let cell = Cell::compile(text, Variation::plain(direction)).ok()?;
    let (program, [rows, steps, channels]) = (&cell.program, shape);
    let interval = cell.interval(None, None).min(cell.longest_slice());
    let with = |arrays: Arrays, prefix, types: &[Type], float, shape: [usize; 3]| {
        types.iter().enumerate().fold(arrays, |arrays, (index, &ty)| {
            let dtype = if ty == Type::F32 { float } else { DType::holding(ty) };
            arrays.with(&format!("{prefix}{index}"), dtype, &shape)
        })
    };
    let listed =
        |prefix, count| (0..count).map(|at| format!("{prefix}{at}:1:1 ")).collect::<String>();
    let output_types: Vec<_> = program.outputs.iter().map(|&x| program.graph.ty(x)).collect();
    let (inputs, outputs) = (listed("x", program.inputs.len()), listed("y", output_types.len()));
    let (state, of_rows) = (DType::holding(cell.real()), [1, 1, channels]);
    let options = Options {
        program: text,
        inputs: &inputs,
        outputs: &outputs,
        interval,
        frame: frame(state, 1),
    };

    let mut operands = Arrays::default().with_flags(flags, &[rows, steps, 1]);
    operands = with(operands, "x", &program.inputs, float, shape);
    operands = with(operands, "param", &program.params, F32, of_rows);
    operands = with(operands, "init", if flags > 0 { &program.states } else { &[] }, F32, of_rows);
    let results = with(Arrays::default().with_scratch(state), "y", &output_types, float, shape);
    let with_saved = |arrays| {
        with(arrays, "saved", &program.states, F32, [rows, (steps - 1) / interval, channels])
    };
    if backward {
        let (operands, results) = (with_saved(operands), results.with("d_param0", state, &of_rows));
        let call = Backward::new(options, operands.named(), results.named());
        return plan_scan_backward(&call.expect("the sample is valid"), H100).ok();
    }
    let ends = if flags > 1 { &program.states[..] } else { &[] };
    let results = with(with_saved(results), "ends", ends, F32, [rows, 3, channels]);
    let call = Forward::new(options, operands.named(), results.named());
    plan_scan_forward(&call.expect("the sample is valid"), H100).ok()
}

/// A migrated call has complex carries, and its backward pass recalls its states.
fn linear(
    (data, state): (DType, DType),
    shape: [usize; 3],
    backward: bool,
    has_flags: bool,
) -> Option<Vec<Launch>> {
    let ([rows, steps, channels], results) = (shape, Arrays::default().with_scratch(state));
    let operands = Arrays::default().with("a", state, &[1, 1, channels]).with_if(
        has_flags,
        "flags",
        U8,
        &[rows, steps, 1],
    );
    let options = v1::Options { cell: "constant_scan", frame: frame(state, 1) };
    if backward {
        let operands = operands.with("states", data, &shape).with("d_output", data, &shape);
        let results = results.with("d_b", data, &shape).with("d_a", state, &[1, 1, channels]);
        let call = v1::backward(options, operands.named(), results.named());
        return plan_scan_backward(&call.expect("the sample is valid"), H100).ok();
    }
    let operands = operands.with("b", data, &shape);
    let results =
        results.with("output", data, &shape).with("final_carry", state, &[rows, 1, channels]);
    let call = v1::forward(options, operands.named(), results.named());
    plan_scan_forward(&call.expect("the sample is valid"), H100).ok()
}
