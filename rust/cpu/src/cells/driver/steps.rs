//! The operands that both passes read at every step.

use std::array::from_fn;
use std::ops::Range;

use jax_ext_core::StepFlag;
use jax_ext_core::v1::Sweep;

use super::NARROW;
use super::kernels::Tile;
use crate::memory::{Lanes, MAX_LANES, Reader, read_row};
use crate::prefetch::Track;
use crate::state::State;
use crate::strip::Strip;

/// The most steps in a tile. No tile crosses a multiple of this.
pub const MAX_TILE_STEPS: usize = 64;

/// A power of two. Wide strips take one step at a time, which keeps packed inputs in place.
fn tile_steps(lanes: usize) -> usize {
    if lanes < NARROW { MAX_TILE_STEPS.min(MAX_LANES / lanes.next_power_of_two()) } else { 1 }
}

/// A strip's parameters, and room for the operands that cannot be used in place.
pub struct StepLanes<S, const I: usize, const P: usize> {
    inputs: [Lanes<S>; I],
    params: [Lanes<S>; P],
    mask: Lanes<S>,
}

impl<S: State, const I: usize, const P: usize> Default for StepLanes<S, I, P> {
    fn default() -> Self {
        Self {
            inputs: [Lanes::default(); I],
            params: [Lanes::default(); P],
            mask: Lanes::default(),
        }
    }
}

/// A strip of the operands that both passes read at every step.
pub struct StepReader<'a, const I: usize> {
    lanes: usize,
    tile_steps: usize,
    inputs: [Option<Reader<'a>>; I],
    mask: Option<Reader<'a>>,
    flags: Option<Reader<'a>>,
}

impl<'a, const I: usize> StepReader<'a, I> {
    /// Also puts the strip's parameters in `lanes`.
    pub fn new<S: State, const P: usize>(
        sweep: &Sweep<&'a [u8]>,
        strip: &Strip,
        lanes: &mut StepLanes<S, I, P>,
    ) -> Self {
        for (param, lanes) in sweep.params.iter().zip(&mut lanes.params) {
            read_row(&sweep.frame, param, strip, lanes);
        }
        let reader = |array| Reader::new(&sweep.frame, array, strip);
        let mut blocks =
            sweep.blocks(&sweep.inputs).map(|(array, start)| reader(array).skip_bytes(start));
        Self {
            lanes: strip.lanes(),
            tile_steps: tile_steps(strip.lanes()),
            inputs: from_fn(|_| blocks.next()),
            mask: sweep.mask.as_ref().map(reader),
            flags: sweep.flags.as_ref().map(reader),
        }
    }

    pub fn tracks(&self) -> impl Iterator<Item = Track> {
        self.inputs.iter().chain([&self.mask]).flatten().map(Reader::track)
    }

    #[inline(always)]
    fn flag(&self, step: usize) -> StepFlag {
        match self.flags.map_or(StepFlag::Continue, |flags| flags.at(step)[0].into()) {
            StepFlag::Continue if step == 0 => StepFlag::FromCarry,
            flag => flag,
        }
    }

    /// The steps of the tile that starts at `start`, and the flag that they share.
    #[inline(always)]
    pub fn tile_from(&self, start: usize, steps: usize) -> (Range<usize>, StepFlag) {
        let (flag, limit) = (self.flag(start), steps.min((start | (self.tile_steps - 1)) + 1));
        (start..(start + 1..limit).find(|&step| !self.joins(step, flag)).unwrap_or(limit), flag)
    }

    /// The same for the tile that ends at `end`.
    #[inline(always)]
    pub fn tile_until(&self, end: usize) -> (Range<usize>, StepFlag) {
        let (flag, limit) = (self.flag(end - 1), (end - 1) & !(self.tile_steps - 1));
        let outsider = (limit..end - 1).rfind(|&step| !self.joins(step, flag));
        (outsider.map_or(limit, |step| step + 1)..end, flag)
    }

    /// A segment's first step is a tile of its own.
    #[inline(always)]
    fn joins(&self, step: usize, flag: StepFlag) -> bool {
        matches!(flag, StepFlag::Continue | StepFlag::Padding) && self.flag(step) == flag
    }

    #[inline(always)]
    pub fn view<'b, S: State, const P: usize>(
        &'b self,
        steps: &Range<usize>,
        flag: StepFlag,
        lanes: &'b mut StepLanes<S, I, P>,
    ) -> Tile<'b, S, I, P> {
        let mut inputs = [&[][..]; I];
        for (input, spare) in lanes.inputs.iter_mut().enumerate() {
            inputs[input] = self.view_of(&self.inputs[input], steps, spare);
        }
        Tile {
            inputs,
            params: &lanes.params,
            mask: self.view_of(&self.mask, steps, &mut lanes.mask),
            is_fresh: flag == StepFlag::FromNothing,
        }
    }

    /// An operand that the call lacks is 0.
    #[inline(always)]
    fn view_of<'b, S: State>(
        &self,
        operand: &'b Option<Reader<'_>>,
        steps: &Range<usize>,
        spare: &'b mut Lanes<S>,
    ) -> &'b [S] {
        let spare = &mut spare.0[..steps.len() * self.lanes];
        match operand {
            Some(reader) => reader.view(steps.clone(), spare),
            None => spare,
        }
    }
}
