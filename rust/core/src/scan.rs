//! The forward and backward calls of a cell program. `docs/ffi.md` describes their format.

use std::sync::Arc;

use jax_ext_ir::{Cell, Direction, Mark, Type, Variation};

use crate::array::Expected;
use crate::frame::Extent;
use crate::packing::{Entry, entries, exact_dtype, take_packed};
use crate::tables::require_flags;
use crate::{Array, DType, Frame, FrameOptions, InvalidCall, Named, Packed, Tables, invalid};

/// A GPU holds an interval in registers.
const MAX_INTERVAL: usize = 32;

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The program's text.
    pub program: &'a str,
    /// The operands that hold the program's inputs.
    pub inputs: &'a str,
    /// The results that hold its outputs.
    pub outputs: &'a str,
    /// Every how many steps the states are saved.
    pub interval: usize,
    /// Those of every call on sequences.
    pub frame: FrameOptions<'a>,
}

/// An array for each of some values of a program, in order. A complex array holds two values. One
/// that is left out stands for a single value, which is 0 or is not wanted.
pub type ByChannel<M> = Vec<Option<Array<M>>>;

/// What both passes have. `R` is a handle on memory to read, and `W` on memory to write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scan<R, W> {
    /// The step.
    pub cell: Arc<Cell>,
    /// The axes. Its state dtype is that of sums and of scratch.
    pub frame: Frame,
    /// Every how many steps the states are saved: a power of two.
    pub interval: usize,
    /// What holds the cell's inputs, in order.
    pub inputs: Vec<Packed<R>>,
    /// The cell's parameters.
    pub params: ByChannel<R>,
    /// Each state before the first step.
    pub initial_carries: ByChannel<R>,
    /// What holds the cell's outputs, in order.
    pub outputs: Vec<Packed<W>>,
    /// A start for each state, and an end for each value that the pass carries.
    pub tables: Option<Tables<R, W>>,
    /// Working memory. A backward pass has room for each row's share of each parameter gradient.
    pub scratch: Array<W>,
}

/// A forward pass.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forward<R, W> {
    /// The operands and outputs.
    pub scan: Scan<R, W>,
    /// Each state at the start of every interval but the first, or nothing.
    pub saved: Vec<Array<W>>,
    /// Each state after the last step.
    pub final_carries: ByChannel<W>,
}

/// A backward pass.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backward<R, W> {
    /// The operands and outputs.
    pub scan: Scan<R, W>,
    /// What the forward pass saved, or nothing if the cell recalls its states from its inputs.
    pub saved: Vec<Array<R>>,
    /// Each adjoint at the last step.
    pub d_final_carries: ByChannel<R>,
    /// Each adjoint before the first step.
    pub d_initial_carries: ByChannel<W>,
    /// For each of the cell's. All have one shape, and are summed over its batch axes of size 1.
    pub d_params: ByChannel<W>,
}

impl<R, W> Scan<R, W> {
    /// The intervals whose starts are saved.
    pub fn saved_intervals(&self) -> usize {
        self.frame.steps().saturating_sub(1) / self.interval
    }

    fn new(
        options: Options<'_>,
        direction: Direction,
        operands: &mut Named<'_, R>,
        results: &mut Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let Options { interval, .. } = options;
        if !interval.is_power_of_two() || interval > MAX_INTERVAL {
            return Err(invalid!(
                "interval must be a power of two up to {MAX_INTERVAL}, got {interval}"
            ));
        }
        require_flags(operands)?;
        let (has_flags, has_tables) = (operands.has("flags"), operands.has("entries"));
        let has_inits = has_flags && operands.has("init0");
        let variation = Variation { direction, has_flags, has_inits, has_tables };
        let cell =
            Cell::compile(options.program, variation).map_err(|error| invalid!("{error}"))?;
        let program = &cell.program;
        let input_entries = entries(options.inputs)?;
        let frame = frame_of(options.frame, cell.real(), &input_entries, operands)?;

        let mut inputs = take_packed(operands, &input_entries, cell.own_inputs(), &frame, true)?;
        inputs.extend(frame.take_flags(operands)?.map(Packed::plain));
        let of_rows = |ty| frame.broadcast(Extent::EachRow, exact_dtype(ty));
        let param = |(at, &ty)| operands.required(&param_name(&cell, at), &of_rows(ty)).map(Some);
        let params = program.params.iter().enumerate().map(param).collect::<Result<_, _>>()?;
        let initial_carries = for_each_state(&cell, "initial_carry", |name, ty| {
            operands.optional(name, &of_rows(ty))
        })?;
        let outputs =
            take_packed(results, &entries(options.outputs)?, &cell.own_outputs(), &frame, false)?;
        let tables = take_tables(&cell, &frame, operands, results)?;

        let wanted = program
            .d_params
            .iter()
            .filter(|d| results.has(&format!("d_{}", param_name(&cell, d.of))));
        let shares = wanted.count() * frame.rows() * frame.channels();
        let scratch = results.scratch(frame.state_dtype, shares)?;
        Ok(Self {
            cell,
            frame,
            interval,
            inputs,
            params,
            initial_carries,
            outputs,
            tables,
            scratch,
        })
    }
}

impl<R, W> Forward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let scan = Scan::new(options, Direction::Forward, &mut operands, &mut results)?;
        let (frame, slots) = (&scan.frame, Extent::Slots(scan.saved_intervals()));
        let mut saved = Vec::new();
        if results.has("saved0") {
            let take =
                |name: &str, ty| results.required(name, &frame.exact(slots, exact_dtype(ty)));
            saved = for_each_state(&scan.cell, "saved", take)?;
        }
        let final_carries = for_each_state(&scan.cell, "final_carry", |name, ty| {
            results.optional(name, &frame.exact(Extent::EachRow, exact_dtype(ty)))
        })?;
        operands.finish()?;
        results.finish()?;
        Ok(Self { scan, saved, final_carries })
    }
}

impl<R, W> Backward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let scan = Scan::new(options, Direction::Backward, &mut operands, &mut results)?;
        let (frame, program) = (&scan.frame, &scan.cell.program);
        let slots = Extent::Slots(scan.saved_intervals());
        let mut saved = Vec::new();
        if operands.has("saved0") || !scan.cell.recalls {
            let take =
                |name: &str, ty| operands.required(name, &frame.broadcast(slots, exact_dtype(ty)));
            saved = for_each_state(&scan.cell, "saved", take)?;
        }
        let given = for_each_state(&scan.cell, "d_final_carry", |name, ty| {
            operands.optional(name, &frame.broadcast(Extent::EachRow, exact_dtype(ty)))
        });
        let (mut given, mut d_final_carries, mut d_initial_carries) =
            (given?, Vec::new(), Vec::new());
        for state in program.d_states.iter().map(|gradient| gradient.of) {
            let expected = frame.exact(Extent::EachRow, exact_dtype(program.states[state]));
            d_final_carries.push(given[state].take());
            d_initial_carries
                .push(results.optional(&format!("d_initial_carry{state}"), &expected)?);
        }

        let names = program.d_params.iter().map(|d| format!("d_{}", param_name(&scan.cell, d.of)));
        let d_params = take_sums(frame, names, &mut results)?;
        operands.finish()?;
        results.finish()?;
        Ok(Self { scan, saved, d_final_carries, d_initial_carries, d_params })
    }
}

fn take_tables<R, W>(
    cell: &Cell,
    frame: &Frame,
    operands: &mut Named<'_, R>,
    results: &mut Named<'_, W>,
) -> Result<Option<Tables<R, W>>, InvalidCall> {
    let program = &cell.program;
    let table = |prefix, state| (format!("{prefix}{state}"), DType::holding(program.states[state]));
    let of_states = |prefix| (0..program.states.len()).map(|at| table(prefix, at)).collect();
    let of_adjoints = |prefix| program.d_states.iter().map(|d| table(prefix, d.of)).collect();
    let (starts, d_ends): (Vec<_>, Vec<_>) = (of_states("starts"), of_adjoints("d_ends"));
    let (written, mark) = match cell.variation.direction {
        Direction::Forward => (of_states("ends"), Mark::Ends),
        Direction::Backward => (of_adjoints("d_starts"), Mark::GivesGradient),
    };
    Tables::take(frame, 1, [&starts, &d_ends, &written], mark, operands, results)
}

/// Takes those of the parameters' gradients that are wanted. The first sets the shape of all.
pub(crate) fn take_sums<W>(
    frame: &Frame,
    names: impl Iterator<Item = String>,
    results: &mut Named<'_, W>,
) -> Result<ByChannel<W>, InvalidCall> {
    let dtype = [frame.state_dtype];
    let (mut expected, mut sums) = (frame.broadcast(Extent::EachRow, &dtype), Vec::new());
    for name in names {
        let array = results.optional(&name, &expected)?;
        if let Some(array) = &array {
            expected = Expected::exactly(&dtype, array.shape.clone());
        }
        sums.push(array);
    }
    Ok(sums)
}

/// On each axis, the size of the first operand that does not broadcast there.
fn frame_of<R>(
    options: FrameOptions<'_>,
    real: Type,
    inputs: &[Entry<'_>],
    operands: &Named<'_, R>,
) -> Result<Frame, InvalidCall> {
    let others = ["flags", "initial_carry0"].into_iter().filter(|name| operands.has(name));
    let mut shapes = Vec::new();
    for (name, packed) in inputs.iter().map(|x| (x.name, x.count())).chain(others.map(|x| (x, 1))) {
        let mut shape = operands.peek(name)?.shape.clone();
        shape.last_mut().into_iter().for_each(|channels| *channels /= packed);
        shapes.push(shape);
    }
    let first = shapes.first().ok_or_else(|| operands.missing("initial_carry0"))?;
    let mut frame = Frame::new(options, exact_dtype(real), DType::F32, first.clone())?;
    for axis in [frame.time_axis, frame.channel_axis()] {
        let mut sizes = shapes.iter().filter_map(|shape| shape.get(axis).copied());
        frame.shape[axis] = sizes.find(|&size| size != 1).unwrap_or(1);
    }
    frame.shape = operands.broadcast_shape(&frame.shape, frame.batch_axes())?;
    Ok(frame)
}

fn param_name(cell: &Cell, index: usize) -> String {
    let inits = if cell.variation.has_inits { cell.program.states.len() } else { 0 };
    match index.checked_sub(cell.program.params.len() - inits) {
        Some(state) => format!("init{state}"),
        None => format!("param{index}"),
    }
}

fn for_each_state<T>(
    cell: &Cell,
    prefix: &str,
    mut take: impl FnMut(&str, Type) -> Result<T, InvalidCall>,
) -> Result<Vec<T>, InvalidCall> {
    let states = cell.program.states.iter().enumerate();
    states.map(|(index, &ty)| take(&format!("{prefix}{index}"), ty)).collect()
}
