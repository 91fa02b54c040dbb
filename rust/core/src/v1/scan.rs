//! The forward and backward calls of a recurrence. `docs/ffi.md` describes their format.

use super::{Cell, Inputs, MaskKind};
use crate::array::Expected;
use crate::frame::Extent;
use crate::{Array, DType, Frame, FrameOptions, InvalidCall, Named};

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The cell's name.
    pub cell: &'a str,
    /// Those of every call on sequences.
    pub frame: FrameOptions<'a>,
}

/// What the forward and the backward pass have in common. `R` is a handle on memory to read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sweep<R> {
    /// The recurrence.
    pub cell: Cell,
    /// The axes and dtypes. Carries have the state's.
    pub frame: Frame,
    /// The cell's inputs, in its order. A backward pass has only those that it reads.
    pub inputs: Vec<Array<R>>,
    /// The cell's parameters, in its order.
    pub params: Vec<Option<Array<R>>>,
    /// The zoneout mask.
    pub mask: Option<Array<R>>,
    /// A [`crate::StepFlag`] for each step. Without them, a row is one segment.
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

impl<R> Sweep<R> {
    /// What the mask can hold.
    pub fn mask_kind(&self) -> MaskKind {
        MaskKind::of(self.mask.as_ref().map(|mask| mask.dtype))
    }

    /// Each block of `arrays`, the inputs or their gradients, with the bytes that it starts at.
    pub fn blocks<'a, M>(
        &self,
        arrays: &'a [Array<M>],
    ) -> impl Iterator<Item = (&'a Array<M>, usize)> + use<'a, R, M> {
        let block_bytes = self.frame.channels() * self.frame.data_dtype.size();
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
        let cell = Cell::named(options.cell)?;
        let mut frame =
            Frame::new(options.frame, cell.state_dtypes(), like.dtype, like.shape.clone())?;
        let channel_axis = frame.channel_axis();
        frame.shape[channel_axis] /= blocks;

        let signature = cell.signature();
        let state = [frame.state_dtype];
        let row_values = frame.broadcast(Extent::EachRow, &state);
        let params = signature.params.iter().map(|name| operands.optional(name, &row_values));
        let mask_dtypes = [DType::Bool, DType::F16, DType::BF16, DType::F32, frame.state_dtype];
        let mut mask = frame.broadcast(Extent::EachStep, &mask_dtypes);
        mask.broadcast_axes.push(channel_axis);
        Ok(Self {
            cell,
            inputs: Vec::new(),
            params: params.collect::<Result<_, _>>()?,
            initial_carry: operands.optional("initial_carry", &row_values)?,
            mask: operands.optional_if(signature.takes_mask, "mask", &mask)?,
            flags: frame.take_flags(operands)?,
            frame,
        })
    }

    fn take_inputs(
        &mut self,
        inputs: Inputs,
        operands: &mut Named<'_, R>,
    ) -> Result<(), InvalidCall> {
        let data = [self.frame.data_dtype];
        for &(name, blocks) in inputs {
            let expected = self.frame.broadcast(Extent::Blocks(blocks), &data);
            self.inputs.push(operands.required(name, &expected)?);
        }
        Ok(())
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
        let (data, state) = ([sweep.frame.data_dtype], [sweep.frame.state_dtype]);
        let either = [sweep.frame.data_dtype, sweep.frame.state_dtype];
        let call = Self {
            output: results.required("output", &sweep.frame.exact(Extent::EachStep, &data))?,
            states: results.optional("states", &sweep.frame.exact(Extent::EachStep, &either))?,
            final_carry: results
                .optional("final_carry", &sweep.frame.exact(Extent::EachRow, &state))?,
            scratch: results.scratch(sweep.frame.state_dtype, 0)?,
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
        let (data, state) = ([sweep.frame.data_dtype], [sweep.frame.state_dtype]);
        let either = [sweep.frame.data_dtype, sweep.frame.state_dtype];

        let mut d_inputs = Vec::new();
        for &(name, blocks) in signature.inputs {
            let expected = sweep.frame.exact(Extent::Blocks(blocks), &data);
            d_inputs.push(results.required(&gradient(name), &expected)?);
        }

        let mut d_params = Vec::new();
        let mut d_param = sweep.frame.broadcast(Extent::EachRow, &state);
        for name in signature.params {
            let array = results.optional(&gradient(name), &d_param)?;
            if let Some(array) = &array {
                d_param = Expected::exactly(&state, array.shape.clone());
            }
            d_params.push(array);
        }

        let shares =
            d_params.iter().flatten().count() * sweep.frame.rows() * sweep.frame.channels();
        let call = Self {
            states: operands
                .required("states", &sweep.frame.broadcast(Extent::EachStep, &either))?,
            d_output: operands
                .required("d_output", &sweep.frame.broadcast(Extent::EachStep, &data))?,
            d_final_carry: operands
                .optional("d_final_carry", &sweep.frame.broadcast(Extent::EachRow, &state))?,
            d_inputs,
            d_params,
            d_initial_carry: results
                .optional("d_initial_carry", &sweep.frame.exact(Extent::EachRow, &state))?,
            scratch: results.scratch(sweep.frame.state_dtype, shares)?,
            sweep,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}
