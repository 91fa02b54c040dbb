//! Checks a call as `docs/ffi.md` describes it, and gives its arrays to a program.

use std::iter::repeat_n;

use jax_ext_ir::{Cell, Direction, Variation};

use super::cells::{self, Frozen, Step};
use super::notation::Text;
use crate::frame::Extent;
use crate::scan::{Backward, Forward, Scan, take_sums};
use crate::{Array, DType, Frame, FrameOptions, InvalidCall, Named, Packed, invalid};

const COMPLEX_OR_REAL: &[DType] = &[DType::F32, DType::F64, DType::C64, DType::C128];

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The cell's name.
    pub cell: &'a str,
    /// Those of every call on sequences.
    pub frame: FrameOptions<'a>,
}

/// The call of a program that a forward call stands for.
pub fn forward<R: Clone, W>(
    options: Options<'_>,
    mut operands: Named<'_, R>,
    mut results: Named<'_, W>,
) -> Result<Forward<R, W>, InvalidCall> {
    let cell = cells::named(options.cell)?;
    let frame = frame_of(options.frame, cell, results.peek("output")?, 1)?;
    let (data, state) = (frame.data_dtype, frame.state_dtype);
    let output = results.required("output", &frame.exact(Extent::EachStep, &[data]))?;
    let states = results.optional("states", &frame.exact(Extent::EachStep, &[data, state]))?;
    let final_carry = results.optional("final_carry", &frame.exact(Extent::EachRow, &[state]))?;
    let outputs = [output].into_iter().chain(states).map(Packed::plain).collect();
    let scratch = results.scratch(state, 0)?;
    let scan = migrated(cell, frame, None, &mut operands, outputs, scratch)?;
    operands.finish()?;
    results.finish()?;
    Ok(Forward { scan, saved: Vec::new(), final_carries: or_missing([final_carry], state) })
}

/// The call of a program that a backward call stands for.
pub fn backward<R: Clone, W>(
    options: Options<'_>,
    mut operands: Named<'_, R>,
    mut results: Named<'_, W>,
) -> Result<Backward<R, W>, InvalidCall> {
    let (cell, gradient) = (cells::named(options.cell)?, |name: &str| format!("d_{name}"));
    let (first, blocks) = cell.inputs[0];
    let frame = frame_of(options.frame, cell, results.peek(&gradient(first))?, blocks)?;
    let (data, state) = (frame.data_dtype, frame.state_dtype);

    let mut outputs = Vec::new();
    for &(name, blocks) in cell.inputs {
        let array =
            results.required(&gradient(name), &frame.exact(Extent::Blocks(blocks), &[data]));
        outputs.push(Packed { blocks, ..Packed::plain(array?) });
    }
    let d_params = take_sums(&frame, cell.params.iter().copied().map(gradient), &mut results)?;
    let shares = d_params.iter().flatten().count() * frame.rows() * frame.channels();
    let d_initial = results.optional("d_initial_carry", &frame.exact(Extent::EachRow, &[state]))?;
    let d_final =
        operands.optional("d_final_carry", &frame.broadcast(Extent::EachRow, &[state]))?;
    let given = [
        operands.required("states", &frame.broadcast(Extent::EachStep, &[data, state]))?,
        operands.required("d_output", &frame.broadcast(Extent::EachStep, &[data]))?,
    ];
    let scratch = results.scratch(state, shares)?;
    let scan = migrated(cell, frame, Some(given), &mut operands, outputs, scratch)?;
    operands.finish()?;
    results.finish()?;
    Ok(Backward {
        scan,
        saved: Vec::new(),
        d_final_carries: or_missing([d_final], state),
        d_initial_carries: or_missing([d_initial], state),
        d_params: or_missing(d_params, state),
    })
}

/// `like` is a result with the output's shape and dtype, but `blocks` values for each channel.
fn frame_of<W>(
    options: FrameOptions<'_>,
    cell: Frozen,
    like: &Array<W>,
    blocks: usize,
) -> Result<Frame, InvalidCall> {
    let dtypes = if cell.takes_complex { COMPLEX_OR_REAL } else { DType::REAL_STATES };
    let mut frame = Frame::new(options, dtypes, like.dtype, like.shape.clone())?;
    let channel_axis = frame.channel_axis();
    frame.shape[channel_axis] /= blocks;
    Ok(frame)
}

/// A complex array that is left out is two missing values.
fn or_missing<M>(
    arrays: impl IntoIterator<Item = Option<Array<M>>>,
    dtype: DType,
) -> Vec<Option<Array<M>>> {
    let mut listed = Vec::new();
    for array in arrays {
        let count = if array.is_some() { 1 } else { dtype.parts() };
        listed.extend([array].into_iter().chain(std::iter::repeat_with(|| None)).take(count));
    }
    listed
}

/// A backward pass is `given` the states and the output's cotangent.
fn migrated<R: Clone, W>(
    cell: Frozen,
    mut frame: Frame,
    given: Option<[Array<R>; 2]>,
    operands: &mut Named<'_, R>,
    outputs: Vec<Packed<W>>,
    scratch: Array<W>,
) -> Result<Scan<R, W>, InvalidCall> {
    let (data, state) = ([frame.data_dtype], [frame.state_dtype]);
    let of_rows = frame.broadcast(Extent::EachRow, &state);
    let params = cell.params.iter().map(|name| operands.optional(name, &of_rows));
    let params = or_missing(params.collect::<Result<Vec<_>, _>>()?, state[0]);
    let initial_carries = or_missing([operands.optional("initial_carry", &of_rows)?], state[0]);
    let mask_dtypes = [DType::Bool, DType::F16, DType::BF16, DType::F32, state[0].real()];
    let mut of_mask = frame.broadcast(Extent::EachStep, &mask_dtypes);
    of_mask.broadcast_axes.push(frame.channel_axis());
    let mask = operands.optional_if(cell.takes_mask, "mask", &of_mask)?;
    let flags = frame.take_flags(operands)?;

    let mask_is_float = mask.as_ref().is_some_and(|mask| mask.dtype != DType::Bool);
    let read = if given.is_none() || mask_is_float { usize::MAX } else { cell.backward_inputs };
    let mut inputs = Vec::new();
    for &(name, blocks) in cell.inputs.iter().take(read) {
        let array = operands.required(name, &frame.broadcast(Extent::Blocks(blocks), &data))?;
        inputs.push(Packed { blocks, ..Packed::plain(array) });
    }

    let text = Text::new(state[0]);
    let previous = text.leaf("state", state[0]);
    let blocks = |inputs: &[(&str, usize)]| inputs.iter().map(|(_, blocks)| blocks).sum();
    let stored = inputs.iter().flat_map(|x| repeat_n(x.array.dtype, x.blocks));
    let own = stored.map(|dtype| text.leaf("input", dtype)).chain(std::iter::repeat(previous));
    let input = |array: &Array<R>| text.leaf("input", array.dtype);
    // Inputs are declared in the order of these fields.
    let step = Step {
        inputs: own.take(blocks(cell.inputs)).collect(),
        mask: mask.as_ref().map(input),
        is_fresh: (cell.reads_flags && flags.is_some()).then(|| text.fresh_flag()),
        saved: given.as_ref().map(|[states, _]| input(states)),
        d_output: given.as_ref().map_or(previous, |[_, d_output]| input(d_output)),
        d_state: if given.is_some() { text.adjoint(previous) } else { previous },
        params: cell.params.iter().map(|_| text.leaf("param", state[0])).collect(),
        mask_is_float,
        previous,
    };
    write_statements(&text, cell, &step, &outputs);

    let direction = if given.is_some() { Direction::Backward } else { Direction::Forward };
    let variation = Variation { has_flags: flags.is_some(), ..Variation::plain(direction) };
    let program = Cell::compile(&text.finish(), variation).map_err(|error| invalid!("{error}"))?;
    let own_flags = flags.clone().filter(|_| cell.reads_flags);
    let others = mask.into_iter().chain(own_flags).chain(given.into_iter().flatten()).chain(flags);
    inputs.extend(others.map(Packed::plain));
    frame.state_dtype = state[0].real();
    Ok(Scan {
        cell: program,
        frame,
        interval: 1,
        inputs,
        params,
        initial_carries,
        outputs,
        tables: None,
        scratch,
    })
}

fn write_statements<'a, W>(text: &'a Text, cell: Frozen, step: &Step<'a>, outputs: &[Packed<W>]) {
    let results = (cell.formulas)(step);
    text.state("next", &[step.saved.unwrap_or(results.next)]);
    let mut written = vec![results.output, results.next];
    if step.saved.is_some() {
        written = results.d_inputs;
        text.state("d_state", &[step.previous, results.d_previous]);
        for (&param, &term) in step.params.iter().zip(&results.d_params) {
            text.state("d_param", &[param, term]);
        }
    }
    let dtypes = outputs.iter().flat_map(|x| repeat_n(x.array.dtype, x.blocks));
    written.into_iter().zip(dtypes).for_each(|(term, dtype)| text.output(term, dtype));
}
