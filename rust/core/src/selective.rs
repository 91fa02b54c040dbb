//! The forward and backward calls of Mamba's selective scan. `docs/ffi.md` describes their format.
//!
//! A channel's states lie along the time axis. Groups of channels are a batch axis.

use jax_ext_ir::Mark;

use crate::array::Expected;
use crate::frame::Extent;
use crate::tables::require_flags;
use crate::{Array, DType, Frame, FrameOptions, InvalidCall, Named, Tables, invalid};

/// The most states that a channel may have.
pub const MAX_STATES: usize = 256;
/// The channels that have one share in the gradients of `b` and `c`.
pub const BLOCK_CHANNELS: usize = 32;

/// Every how many steps the states are saved, if one takes these bytes.
pub const fn interval(state_bytes: usize) -> usize {
    64 / state_bytes
}

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Those of every call on sequences.
    pub frame: FrameOptions<'a>,
    /// Whether Δ is the softplus of `delta + delta_bias`, or that sum itself.
    pub softplus: bool,
}

/// What the forward and the backward pass have in common. `R` is a handle on memory to read.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Selective<R> {
    pub frame: Frame,
    pub softplus: bool,
    pub x: Array<R>,
    pub delta: Array<R>,
    pub z: Option<Array<R>>,
    pub a: Array<R>,
    /// This and `c` have their states on the last axis.
    pub b: Array<R>,
    pub c: Array<R>,
    pub d: Option<Array<R>>,
    pub delta_bias: Option<Array<R>>,
    /// A [`crate::StepFlag`] for each step. Without them, a row is one segment.
    pub flags: Option<Array<R>>,
    pub initial_carry: Option<Array<R>>,
}

/// A forward pass. `W` is a handle on memory to write.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Forward<R, W> {
    pub scan: Selective<R>,
    pub output: Option<Array<W>>,
    pub final_carry: Option<Array<W>>,
    /// The states before each interval but the first, in the order of consumption.
    pub saved: Option<Array<W>>,
    pub tables: Option<Tables<R, W>>,
    /// With room for them, a GPU can take several chunks of a row at once.
    pub scratch: Array<W>,
}

/// A backward pass. `d_` marks a cotangent or a gradient.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Backward<R, W> {
    pub scan: Selective<R>,
    pub saved: Array<R>,
    pub d_output: Option<Array<R>>,
    pub d_final_carry: Option<Array<R>>,
    pub d_x: Option<Array<W>>,
    pub d_delta: Option<Array<W>>,
    pub d_z: Option<Array<W>>,
    /// This, `d_d` and `d_delta_bias` are summed over the same batch axes: those on which they have size 1.
    pub d_a: Option<Array<W>>,
    pub d_b: Option<Array<W>>,
    pub d_c: Option<Array<W>>,
    pub d_d: Option<Array<W>>,
    pub d_delta_bias: Option<Array<W>>,
    pub d_initial_carry: Option<Array<W>>,
    pub tables: Option<Tables<R, W>>,
    /// Working memory of [`Selective::least_scratch`] values or more.
    pub scratch: Array<W>,
}

impl<R> Selective<R> {
    /// How many states a channel has.
    pub fn states(&self) -> usize {
        self.a.shape[self.frame.time_axis]
    }

    /// See [`interval`].
    pub fn interval(&self) -> usize {
        interval(self.frame.state_dtype.size())
    }

    /// The blocks of [`BLOCK_CHANNELS`] in a row.
    pub fn channel_blocks(&self) -> usize {
        self.frame.channels().div_ceil(BLOCK_CHANNELS)
    }

    /// For a backward pass: each block's share in the gradients of `b` and `c`, and each row's in
    /// those of the parameters.
    pub fn least_scratch(&self) -> usize {
        let of_steps = self.channel_blocks().saturating_mul(self.frame.steps());
        let of_params = self.frame.channels().saturating_mul(self.states() + 2);
        let row = of_steps.saturating_mul(2 * self.states()).saturating_add(of_params);
        self.frame.rows().saturating_mul(row)
    }

    fn new(options: Options<'_>, operands: &mut Named<'_, R>) -> Result<Self, InvalidCall> {
        require_flags(operands)?;
        let like = operands.peek("x")?;
        let mut frame =
            Frame::new(options.frame, DType::REAL_STATES, like.dtype, like.shape.clone())?;
        frame.shape = operands.broadcast_shape(&frame.shape, frame.batch_axes())?;
        let states = operands.peek("a")?.shape.get(frame.time_axis).copied().unwrap_or(1);
        if !(1..=MAX_STATES).contains(&states) {
            return Err(invalid!("operand `a` must have 1 to {MAX_STATES} states, got {states}"));
        }
        let (data, state) = ([frame.data_dtype], [frame.state_dtype]);
        let each_step = frame.broadcast(Extent::Slots(frame.steps()), &data);
        let each_state = frame.broadcast(Extent::Slots(states), &state);
        let each_channel = frame.broadcast(Extent::EachRow, &state);
        let shared = by_state(frame.broadcast(Extent::Slots(frame.steps()), &state), states);
        Ok(Self {
            softplus: options.softplus,
            x: operands.required("x", &each_step)?,
            delta: operands.required("delta", &each_step)?,
            z: operands.optional("z", &each_step)?,
            a: operands.required("a", &each_state)?,
            b: operands.required("b", &shared)?,
            c: operands.required("c", &shared)?,
            d: operands.optional("d", &each_channel)?,
            delta_bias: operands.optional("delta_bias", &each_channel)?,
            initial_carry: operands.optional("initial_carry", &each_state)?,
            flags: frame.take_flags(operands)?,
            frame,
        })
    }

    /// `names` are those of the ends' cotangent, if the pass takes it, and of its result.
    fn tables<W>(
        &self,
        (d_ends, written): (Option<&str>, &str),
        mark: Mark,
        operands: &mut Named<'_, R>,
        results: &mut Named<'_, W>,
    ) -> Result<Option<Tables<R, W>>, InvalidCall> {
        let table = |name: &str| (name.into(), self.frame.state_dtype);
        let d_ends = d_ends.map(table);
        let names = [&[table("starts")], d_ends.as_slice(), &[table(written)]];
        Tables::take(&self.frame, self.states(), names, mark, operands, results)
    }

    fn carried(&self) -> Extent {
        Extent::Slots(self.states())
    }

    fn saved(&self) -> Extent {
        let sets = self.frame.steps().saturating_sub(1) / self.interval();
        Extent::Slots(sets.saturating_mul(self.states()))
    }
}

/// With states in place of channels.
fn by_state(mut expected: Expected<'_>, states: usize) -> Expected<'_> {
    expected.shape.pop();
    expected.shape.push(states);
    expected
}

impl<R, W> Forward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let scan = Selective::new(options, &mut operands)?;
        let (frame, state) = (&scan.frame, [scan.frame.state_dtype]);
        let call = Self {
            output: results
                .optional("output", &frame.exact(Extent::EachStep, &[frame.data_dtype]))?,
            final_carry: results.optional("final_carry", &frame.exact(scan.carried(), &state))?,
            saved: results.optional("saved", &frame.exact(scan.saved(), &state))?,
            tables: scan.tables((None, "ends"), Mark::Ends, &mut operands, &mut results)?,
            scratch: results.scratch(frame.state_dtype, 0)?,
            scan,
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
        let scan = Selective::new(options, &mut operands)?;
        let (frame, states) = (&scan.frame, scan.states());
        let (data, state) = ([frame.data_dtype], [frame.state_dtype]);
        let each_step = frame.exact(Extent::EachStep, &data);
        let shared = by_state(frame.exact(Extent::EachStep, &state), states);

        let mut summed: Option<Vec<usize>> = None;
        let mut param = |name, slots| {
            let mut expected = frame.broadcast(Extent::Slots(slots), &state);
            if let Some(shape) = &summed {
                expected = Expected::exactly(&state, shape.clone());
                expected.shape[frame.time_axis] = slots;
            }
            let gradient = results.optional(name, &expected)?;
            summed = gradient.as_ref().map(|array| array.shape.clone()).or(summed.take());
            Ok(gradient)
        };
        let call = Self {
            d_a: param("d_a", states)?,
            d_d: param("d_d", 1)?,
            d_delta_bias: param("d_delta_bias", 1)?,
            saved: operands.required("saved", &frame.broadcast(scan.saved(), &state))?,
            d_output: operands
                .optional("d_output", &frame.broadcast(Extent::Slots(frame.steps()), &data))?,
            d_final_carry: operands
                .optional("d_final_carry", &frame.broadcast(scan.carried(), &state))?,
            d_x: results.optional("d_x", &each_step)?,
            d_delta: results.optional("d_delta", &each_step)?,
            d_z: results.optional_if(scan.z.is_some(), "d_z", &each_step)?,
            d_b: results.optional("d_b", &shared)?,
            d_c: results.optional("d_c", &shared)?,
            d_initial_carry: results
                .optional("d_initial_carry", &frame.exact(scan.carried(), &state))?,
            tables: scan.tables(
                (Some("d_ends"), "d_starts"),
                Mark::GivesGradient,
                &mut operands,
                &mut results,
            )?,
            scratch: results.scratch(frame.state_dtype, scan.least_scratch())?,
            scan,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}
