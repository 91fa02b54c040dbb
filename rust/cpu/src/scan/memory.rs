//! A strip's view of operands and results. Steps count in the order that the forward pass takes.

use std::array::from_fn;

use jax_ext_core::{Array, DType, StepFlag, Sweep};
use ndarray::ArrayViewMut2;

use super::Step;
use super::strips::Strip;
use crate::real::{Real, narrow, widen};

/// The widest strip. A step's values then stay in the L1 cache, and still fill whole DRAM bursts.
pub const MAX_CHANNELS: usize = 512;

/// One value for each channel of a strip.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Lanes<S>(pub [S; MAX_CHANNELS]);

impl<S: Real> Default for Lanes<S> {
    fn default() -> Self {
        Self([S::zero(); MAX_CHANNELS])
    }
}

/// Where a row starts in `array`, in bytes.
pub fn row_offset<R, M>(sweep: &Sweep<R>, array: &Array<M>, mut row: usize) -> usize {
    let mut offset = 0;
    for axis in sweep.batch_axes().rev() {
        offset += row % sweep.shape[axis] * array.stride(axis);
        row /= sweep.shape[axis];
    }
    offset
}

/// A strip of an operand.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    dtype: DType,
    bytes: &'a [u8],
    first_step: usize,
    step_stride: isize,
    per_channel: bool,
}

impl<'a> Reader<'a> {
    pub fn new(sweep: &Sweep<&[u8]>, array: &Array<&'a [u8]>, strip: &Strip) -> Self {
        let channel_stride = array.stride(sweep.channel_axis());
        let mut first_step =
            row_offset(sweep, array, strip.row) + strip.channels.start * channel_stride;
        let mut step_stride = array.stride(sweep.time_axis) as isize;
        if sweep.reverse {
            first_step += sweep.steps().saturating_sub(1) * step_stride as usize;
            step_stride = -step_stride;
        }
        let per_channel = channel_stride != 0;
        Self { dtype: array.dtype, bytes: array.memory, first_step, step_stride, per_channel }
    }

    #[inline(always)]
    fn at(&self, step: usize) -> &'a [u8] {
        &self.bytes[self.first_step.wrapping_add_signed(step as isize * self.step_stride)..]
    }

    #[inline(always)]
    pub fn read<S: Real>(&self, step: usize, values: &mut [S]) {
        let count = if self.per_channel { values.len() } else { 1 };
        widen(self.dtype, &self.at(step)[..count * self.dtype.size()], &mut values[..count]);
        let first = values[0];
        values[count..].fill(first);
    }
}

/// Reads an operand that has one value for all steps. One that was left out is 0.
pub fn read_row<S: Real>(
    sweep: &Sweep<&[u8]>,
    array: &Option<Array<&[u8]>>,
    strip: &Strip,
    lanes: &mut Lanes<S>,
) {
    let values = &mut lanes.0[..strip.channels.len()];
    match array {
        Some(array) => Reader::new(sweep, array, strip).read(0, values),
        None => values.fill(S::zero()),
    }
}

/// A strip of a result.
pub struct Writer<'a> {
    dtype: DType,
    bytes: ArrayViewMut2<'a, u8>,
}

impl<'a> Writer<'a> {
    pub fn new(dtype: DType, bytes: ArrayViewMut2<'a, u8>) -> Self {
        Self { dtype, bytes }
    }

    #[inline(always)]
    pub fn write<S: Real>(&mut self, step: usize, values: &[S]) {
        let bytes = self.bytes.row_mut(step).into_slice().expect("channels are contiguous");
        narrow(self.dtype, values, bytes);
    }
}

/// What the cell sees of a strip at one step.
pub struct StepLanes<S, const I: usize, const P: usize> {
    inputs: [Lanes<S>; I],
    params: [Lanes<S>; P],
    mask: Lanes<S>,
}

impl<S: Real, const I: usize, const P: usize> Default for StepLanes<S, I, P> {
    fn default() -> Self {
        Self {
            inputs: [Lanes::default(); I],
            params: [Lanes::default(); P],
            mask: Lanes::default(),
        }
    }
}

impl<S: Real, const I: usize, const P: usize> StepLanes<S, I, P> {
    #[inline(always)]
    pub fn channel(&self, channel: usize) -> Step<S, I, P> {
        Step {
            inputs: from_fn(|input| self.inputs[input].0[channel]),
            params: from_fn(|param| self.params[param].0[channel]),
            mask: self.mask.0[channel],
        }
    }
}

/// A strip of the operands that both passes read at every step.
pub struct StepReader<'a, const I: usize> {
    width: usize,
    inputs: [Option<Reader<'a>>; I],
    mask: Option<Reader<'a>>,
    flags: Option<Reader<'a>>,
}

impl<'a, const I: usize> StepReader<'a, I> {
    /// Also puts the strip's parameters in `lanes`.
    pub fn new<S: Real, const P: usize>(
        sweep: &Sweep<&'a [u8]>,
        strip: &Strip,
        lanes: &mut StepLanes<S, I, P>,
    ) -> Self {
        for (param, lanes) in sweep.params.iter().zip(&mut lanes.params) {
            read_row(sweep, param, strip, lanes);
        }
        let reader = |array| Reader::new(sweep, array, strip);
        let mut blocks = sweep.blocks(&sweep.inputs).map(|(array, start)| {
            let whole = reader(array);
            Reader { first_step: whole.first_step + start, ..whole }
        });
        Self {
            width: strip.channels.len(),
            inputs: from_fn(|_| blocks.next()),
            mask: sweep.mask.as_ref().map(reader),
            flags: sweep.flags.as_ref().map(reader),
        }
    }

    #[inline(always)]
    pub fn flag(&self, step: usize) -> StepFlag {
        match self.flags.map_or(StepFlag::Continue, |flags| flags.at(step)[0].into()) {
            StepFlag::Continue if step == 0 => StepFlag::FromCarry,
            flag => flag,
        }
    }

    #[inline(always)]
    pub fn read<S: Real, const P: usize>(&self, step: usize, lanes: &mut StepLanes<S, I, P>) {
        for (input, lanes) in self.inputs.iter().zip(&mut lanes.inputs) {
            if let Some(input) = input {
                input.read(step, &mut lanes.0[..self.width]);
            }
        }
        if let Some(mask) = &self.mask {
            mask.read(step, &mut lanes.mask.0[..self.width]);
        }
    }
}
