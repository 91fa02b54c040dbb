//! The forward and backward calls of a depthwise convolution. `docs/ffi.md` describes their format.
//!
//! The filter's taps, and the carry's steps, lie along the time axis.

use jax_ext_ir::Mark;

use crate::array::Expected;
use crate::frame::Extent;
use crate::tables::require_flags;
use crate::{Array, DType, Frame, FrameOptions, InvalidCall, Named, Tables, invalid};

/// The widest filter.
pub const MAX_TAPS: usize = 1024;
/// The widest filter for which a backward pass can do without SiLU's saved slopes.
pub const MAX_RECOMPUTED_TAPS: usize = 32;
/// What a row takes of the scratch beyond its steps and taps, if there are flags.
pub const SCRATCH_STEPS: usize = 30;

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Those of every call on sequences.
    pub frame: FrameOptions<'a>,
    /// The activation's name.
    pub activation: &'a str,
    /// Whether the filter's first tap, and not its last, reads the current step.
    pub newest_first: bool,
}

/// What the forward and the backward pass have in common. `R` is a handle on memory to read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Filter<R> {
    /// The axes and dtypes.
    pub frame: Frame,
    /// Whether SiLU follows the convolution.
    pub silu: bool,
    /// Whether the filter's first tap, and not its last, reads the current step.
    pub newest_first: bool,
    /// The input. A backward pass has it if a gradient needs it.
    pub x: Option<Array<R>>,
    /// The filter.
    pub w: Array<R>,
    /// The bias.
    pub bias: Option<Array<R>>,
    /// A [`crate::StepFlag`] for each step. Without them, a row is one segment.
    pub flags: Option<Array<R>>,
    /// The step that the carry comes just before, in the order of consumption. Any number is safe.
    pub first_step: Option<Array<R>>,
    /// The inputs before the first valid step, oldest first.
    pub initial_carry: Option<Array<R>>,
}

/// A forward pass. `W` is a handle on memory to write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forward<R, W> {
    /// The operands.
    pub filter: Filter<R>,
    /// Each step's output.
    pub output: Array<W>,
    /// SiLU's derivative at each step.
    pub slopes: Option<Array<W>>,
    /// A start is what a carry adds to one step's pre-activation.
    pub tables: Option<Tables<R, W>>,
    /// Working memory of [`Filter::least_scratch`] values or more.
    pub scratch: Array<W>,
}

/// A backward pass. `d_` marks a cotangent or a gradient.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Backward<R, W> {
    /// The forward pass's operands.
    pub filter: Filter<R>,
    pub d_output: Array<R>,
    pub slopes: Option<Array<R>>,
    pub d_x: Option<Array<W>>,
    /// This and `d_bias` are summed over the same batch axes: those on which they have size 1.
    pub d_w: Option<Array<W>>,
    pub d_bias: Option<Array<W>>,
    pub d_initial_carry: Option<Array<W>>,
    pub tables: Option<Tables<R, W>>,
    /// Working memory of [`Filter::least_scratch`] values or more.
    pub scratch: Array<W>,
}

impl<R> Filter<R> {
    /// The filter's width.
    pub fn taps(&self) -> usize {
        self.w.shape[self.frame.time_axis]
    }

    /// With flags, a value for each step and carried step, and room to align each row's.
    pub fn least_scratch(&self) -> usize {
        let per_row = self.frame.steps() + self.taps() + SCRATCH_STEPS;
        if self.flags.is_some() { self.frame.rows().saturating_mul(per_row) } else { 0 }
    }

    fn tables<W>(
        &self,
        written: Option<&str>,
        operands: &mut Named<'_, R>,
        results: &mut Named<'_, W>,
    ) -> Result<Option<Tables<R, W>>, InvalidCall> {
        let table = |name: &str| (name.into(), self.frame.state_dtype);
        let written = written.map(table);
        let names = [&[table("starts")], &[][..], written.as_slice()];
        Tables::take(&self.frame, 1, names, Mark::GivesGradient, operands, results)
    }

    fn new(
        options: Options<'_>,
        frame: Frame,
        operands: &mut Named<'_, R>,
    ) -> Result<Self, InvalidCall> {
        require_flags(operands)?;
        let silu = match options.activation {
            "identity" => false,
            "silu" => true,
            other => return Err(invalid!("activation must be identity or silu, got {other:?}")),
        };
        let taps = operands.peek("w")?.shape.get(frame.time_axis).copied().unwrap_or(1);
        if !(1..=MAX_TAPS).contains(&taps) {
            return Err(invalid!("operand `w` must have 1 to {MAX_TAPS} taps, got {taps}"));
        }
        let (data, state) = ([frame.data_dtype], [frame.state_dtype]);
        let carry = frame.broadcast(Extent::Slots(taps - 1), &data);
        let flags = frame.take_flags(operands)?;
        let positions = frame.without_channels(Extent::EachRow, &[DType::I32, DType::I64]);
        Ok(Self {
            silu,
            newest_first: options.newest_first,
            x: operands.optional("x", &each_step(&frame, &data))?,
            w: operands.required("w", &frame.broadcast(Extent::Slots(taps), &state))?,
            bias: operands.optional("bias", &frame.broadcast(Extent::EachRow, &state))?,
            initial_carry: operands.optional("initial_carry", &carry)?,
            first_step: operands.optional_if(flags.is_some(), "first_step", &positions)?,
            flags,
            frame,
        })
    }
}

/// An operand that has every step, and may broadcast over rows.
fn each_step<'a>(frame: &Frame, dtypes: &'a [DType]) -> Expected<'a> {
    frame.broadcast(Extent::Slots(frame.steps()), dtypes)
}

impl<R, W> Forward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        operands.peek("x")?;
        let like = results.peek("output")?;
        let frame = Frame::new(options.frame, DType::REAL_STATES, like.dtype, like.shape.clone())?;
        let filter = Filter::new(options, frame, &mut operands)?;
        let data = [filter.frame.data_dtype];
        let steps = filter.frame.exact(Extent::EachStep, &data);
        let call = Self {
            output: results.required("output", &steps)?,
            slopes: results.optional_if(filter.silu, "slopes", &steps)?,
            tables: filter.tables(None, &mut operands, &mut results)?,
            scratch: results.scratch(filter.frame.state_dtype, filter.least_scratch())?,
            filter,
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
        let like = operands.peek("d_output")?;
        let mut frame =
            Frame::new(options.frame, DType::REAL_STATES, like.dtype, like.shape.clone())?;
        frame.shape = operands.broadcast_shape(&frame.shape, frame.batch_axes())?;
        let filter = Filter::new(options, frame, &mut operands)?;
        let (frame, taps) = (&filter.frame, filter.taps());
        let (data, state) = ([frame.data_dtype], [frame.state_dtype]);

        let d_w = results.optional("d_w", &frame.broadcast(Extent::Slots(taps), &state))?;
        let mut d_bias = frame.broadcast(Extent::EachRow, &state);
        if let Some(d_w) = &d_w {
            d_bias = Expected::exactly(&state, d_w.shape.clone());
            d_bias.shape[frame.time_axis] = 1;
        }
        let call = Self {
            d_output: operands.required("d_output", &each_step(frame, &data))?,
            slopes: operands.optional_if(filter.silu, "slopes", &each_step(frame, &data))?,
            d_x: results.optional("d_x", &frame.exact(Extent::EachStep, &data))?,
            d_w,
            d_bias: results.optional("d_bias", &d_bias)?,
            d_initial_carry: results
                .optional("d_initial_carry", &frame.exact(Extent::Slots(taps - 1), &data))?,
            tables: filter.tables(Some("d_starts"), &mut operands, &mut results)?,
            scratch: results.scratch(frame.state_dtype, filter.least_scratch())?,
            filter,
        };
        if call.recomputes() && taps > MAX_RECOMPUTED_TAPS {
            return Err(operands.missing("slopes"));
        }
        if call.filter.x.is_none() && (call.recomputes() || call.d_w.is_some()) {
            return Err(operands.missing("x"));
        }
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }

    /// Whether SiLU's slopes have to be worked out from the inputs.
    pub fn recomputes(&self) -> bool {
        self.filter.silu && self.slopes.is_none()
    }

    /// Whether the pass has to go on through the carry's steps.
    pub fn has_carry(&self) -> bool {
        self.filter.initial_carry.is_some() || self.d_initial_carry.is_some()
    }
}
