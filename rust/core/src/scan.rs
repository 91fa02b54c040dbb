//! The forward and backward calls of a recurrence. `docs/ffi.md` describes their format.
//!
//! All arrays of a call have one rank. Channels are the last axis, time is any other, and the
//! rest are batch axes. One index into the batch axes is a *row*.

use crate::array::Expected;
use crate::{Array, Cell, DType, Inputs, InvalidCall, MaskKind, Named, invalid};

/// Where a step's previous state comes from. The values are part of the FFI format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepFlag {
    /// The step is skipped: it outputs 0 and hands the state on.
    Padding = 0,
    /// From the step before it.
    Continue = 1,
    /// From a zero state.
    FromNothing = 2,
    /// From the initial carry. Only padding comes before it.
    FromCarry = 3,
}

impl From<u8> for StepFlag {
    fn from(byte: u8) -> Self {
        [Self::Padding, Self::Continue, Self::FromNothing, Self::FromCarry][usize::from(byte & 3)]
    }
}

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The cell's name.
    pub cell: &'a str,
    /// The name of the dtype for arithmetic, parameters and carries.
    pub state_dtype: &'a str,
    /// The axis that holds time.
    pub time_axis: usize,
    /// Whether the forward pass consumes the last step first.
    pub reverse: bool,
}

/// What the forward and the backward pass have in common. `R` is a handle on memory to read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sweep<R> {
    /// The recurrence.
    pub cell: Cell,
    /// The shape of the output.
    pub shape: Vec<usize>,
    /// The axis that holds time.
    pub time_axis: usize,
    /// Whether the forward pass consumes the last step first.
    pub reverse: bool,
    /// The dtype of inputs, outputs and their gradients.
    pub data_dtype: DType,
    /// The dtype of arithmetic, parameters and carries.
    pub state_dtype: DType,
    /// The cell's inputs, in its order. A backward pass has only those that it reads.
    pub inputs: Vec<Array<R>>,
    /// The cell's parameters, in its order.
    pub params: Vec<Option<Array<R>>>,
    /// The zoneout mask.
    pub mask: Option<Array<R>>,
    /// A [`StepFlag`] for each step. Without them, a row is one segment.
    pub flags: Option<Array<R>>,
    /// The state before the first valid step.
    pub initial_carry: Option<Array<R>>,
}

/// A forward pass. `W` is a handle on memory to write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forward<R, W> {
    /// The operands.
    pub sweep: Sweep<R>,
    /// Each step's output.
    pub output: Array<W>,
    /// Each step's state, for a backward pass that cannot use the output.
    pub states: Option<Array<W>>,
    /// The state after the last valid step.
    pub final_carry: Option<Array<W>>,
    /// Working memory of any size, in the state's dtype.
    pub scratch: Array<W>,
}

/// A backward pass. `d_` marks a cotangent or a gradient.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Backward<R, W> {
    /// The forward pass's operands.
    pub sweep: Sweep<R>,
    /// Each step's state, in the data's dtype or the state's.
    pub states: Array<R>,
    pub d_output: Array<R>,
    pub d_final_carry: Option<Array<R>>,
    pub d_inputs: Vec<Array<W>>,
    /// All have one shape, and are summed over the batch axes on which it has size 1.
    pub d_params: Vec<Option<Array<W>>>,
    pub d_initial_carry: Option<Array<W>>,
    /// Working memory with room for each row's share of each parameter gradient, at least.
    pub scratch: Array<W>,
}

/// The shapes that arrays take, relative to the output's.
#[derive(Clone, Copy)]
enum Extent {
    EachStep,
    EachRow,
    /// This many values for each step and channel.
    Blocks(usize),
}

impl<R> Sweep<R> {
    /// The number of steps in a row.
    pub fn steps(&self) -> usize {
        self.shape[self.time_axis]
    }

    /// The axis that holds channels.
    pub fn channel_axis(&self) -> usize {
        self.shape.len() - 1
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.shape[self.channel_axis()]
    }

    /// The batch axes, outermost first.
    pub fn batch_axes(&self) -> impl DoubleEndedIterator<Item = usize> + use<R> {
        let time_axis = self.time_axis;
        (0..self.channel_axis()).filter(move |&axis| axis != time_axis)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.batch_axes().map(|axis| self.shape[axis]).product()
    }

    /// What the mask can hold.
    pub fn mask_kind(&self) -> MaskKind {
        MaskKind::of(self.mask.as_ref().map(|mask| mask.dtype))
    }

    /// Each block of `arrays`, the inputs or their gradients, with the bytes that it starts at.
    pub fn blocks<'a, M>(
        &self,
        arrays: &'a [Array<M>],
    ) -> impl Iterator<Item = (&'a Array<M>, usize)> + use<'a, R, M> {
        let block_bytes = self.channels() * self.data_dtype.size();
        (arrays.iter().zip(self.cell.signature().inputs)).flat_map(move |(array, &(_, blocks))| {
            (0..blocks).map(move |block| (array, block * block_bytes))
        })
    }

    /// Takes every operand but the inputs. `like` is a result with the output's shape and dtype,
    /// but `blocks` values for each channel.
    fn new<W>(
        options: Options<'_>,
        like: &Array<W>,
        blocks: usize,
        operands: &mut Named<'_, R>,
    ) -> Result<Self, InvalidCall> {
        let Options { state_dtype, time_axis, reverse, .. } = options;
        let state_dtype = ([DType::F32, DType::F64].into_iter().find(|d| d.name() == state_dtype))
            .ok_or_else(|| {
                invalid!("state_dtype must be float32 or float64, got {state_dtype:?}")
            })?;
        if !DType::FLOATS.contains(&like.dtype) || like.dtype.size() > state_dtype.size() {
            return Err(invalid!(
                "data must be floats no wider than {state_dtype}, got {}",
                like.dtype
            ));
        }
        if time_axis + 1 >= like.shape.len() {
            let shape = &like.shape;
            return Err(invalid!(
                "time_axis must come before the last axis of {shape:?}, got {time_axis}"
            ));
        }
        let mut sweep = Self {
            cell: Cell::named(options.cell)?,
            shape: like.shape.clone(),
            time_axis,
            reverse,
            data_dtype: like.dtype,
            state_dtype,
            inputs: Vec::new(),
            params: Vec::new(),
            mask: None,
            flags: None,
            initial_carry: None,
        };

        let channel_axis = sweep.channel_axis();
        sweep.shape[channel_axis] /= blocks;

        let signature = sweep.cell.signature();
        let state = [state_dtype];
        let row_values = sweep.broadcast(Extent::EachRow, &state);
        for name in signature.params {
            sweep.params.push(operands.optional(name, &row_values)?);
        }
        sweep.initial_carry = operands.optional("initial_carry", &row_values)?;

        let mask_dtypes = [DType::Bool, DType::F16, DType::BF16, DType::F32, state_dtype];
        let mut mask = sweep.broadcast(Extent::EachStep, &mask_dtypes);
        mask.broadcast_axes += 1;
        if signature.takes_mask {
            sweep.mask = operands.optional("mask", &mask)?;
        }

        let mut flags = sweep.broadcast(Extent::EachStep, &[DType::U8]);
        flags.shape[channel_axis] = 1;
        sweep.flags = operands.optional("flags", &flags)?;
        Ok(sweep)
    }

    fn take_inputs(
        &mut self,
        inputs: Inputs,
        operands: &mut Named<'_, R>,
    ) -> Result<(), InvalidCall> {
        let data = [self.data_dtype];
        for &(name, blocks) in inputs {
            let expected = self.broadcast(Extent::Blocks(blocks), &data);
            self.inputs.push(operands.required(name, &expected)?);
        }
        Ok(())
    }

    /// A later version may ask for more scratch, so a call may bring more than the `least` needed.
    fn take_scratch<W>(
        &self,
        results: &mut Named<'_, W>,
        least: usize,
    ) -> Result<Array<W>, InvalidCall> {
        let shape = vec![results.peek("scratch")?.size().max(least)];
        results.required(
            "scratch",
            &Expected { dtypes: &[self.state_dtype], shape, broadcast_axes: 0 },
        )
    }

    fn exact<'a>(&self, extent: Extent, dtypes: &'a [DType]) -> Expected<'a> {
        let mut shape = self.shape.clone();
        match extent {
            Extent::EachStep => {}
            Extent::EachRow => shape[self.time_axis] = 1,
            Extent::Blocks(blocks) => shape[self.channel_axis()] *= blocks,
        }
        Expected { dtypes, shape, broadcast_axes: 0 }
    }

    fn broadcast<'a>(&self, extent: Extent, dtypes: &'a [DType]) -> Expected<'a> {
        Expected { broadcast_axes: self.channel_axis(), ..self.exact(extent, dtypes) }
    }
}

impl<R, W> Forward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let mut sweep = Sweep::new(options, results.peek("output")?, 1, &mut operands)?;
        sweep.take_inputs(sweep.cell.signature().inputs, &mut operands)?;
        let (data, state) = ([sweep.data_dtype], [sweep.state_dtype]);
        let either = [sweep.data_dtype, sweep.state_dtype];
        let call = Self {
            output: results.required("output", &sweep.exact(Extent::EachStep, &data))?,
            states: results.optional("states", &sweep.exact(Extent::EachStep, &either))?,
            final_carry: results.optional("final_carry", &sweep.exact(Extent::EachRow, &state))?,
            scratch: sweep.take_scratch(&mut results, 0)?,
            sweep,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}

impl<R, W> Backward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let cell = Cell::named(options.cell)?;
        let gradient = |name: &str| format!("d_{name}");
        let signature = cell.signature();
        let (first, blocks) = signature.inputs[0];
        let mut sweep =
            Sweep::new(options, results.peek(&gradient(first))?, blocks, &mut operands)?;
        sweep.take_inputs(cell.backward_inputs(sweep.mask_kind()), &mut operands)?;
        let (data, state) = ([sweep.data_dtype], [sweep.state_dtype]);
        let either = [sweep.data_dtype, sweep.state_dtype];

        let mut d_inputs = Vec::new();
        for &(name, blocks) in signature.inputs {
            let expected = sweep.exact(Extent::Blocks(blocks), &data);
            d_inputs.push(results.required(&gradient(name), &expected)?);
        }

        let mut d_params = Vec::new();
        let mut d_param = sweep.broadcast(Extent::EachRow, &state);
        for name in signature.params {
            let array = results.optional(&gradient(name), &d_param)?;
            if let Some(array) = &array {
                d_param = Expected { shape: array.shape.clone(), broadcast_axes: 0, ..d_param };
            }
            d_params.push(array);
        }

        let shares = d_params.iter().flatten().count() * sweep.rows() * sweep.channels();
        let call = Self {
            states: operands.required("states", &sweep.broadcast(Extent::EachStep, &either))?,
            d_output: operands.required("d_output", &sweep.broadcast(Extent::EachStep, &data))?,
            d_final_carry: operands
                .optional("d_final_carry", &sweep.broadcast(Extent::EachRow, &state))?,
            d_inputs,
            d_params,
            d_initial_carry: results
                .optional("d_initial_carry", &sweep.exact(Extent::EachRow, &state))?,
            scratch: sweep.take_scratch(&mut results, shares)?,
            sweep,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}
