//! What both passes read of a strip, a slice at a time. Steps count in the forward pass's order.

use std::ops::Range;

use jax_ext_core::selective::{Selective, interval};
use jax_ext_core::{Array, StepFlag};
use jax_ext_ir::Mark;

use super::lanes::{Block, by_lane, read, zeros};
use crate::elements::widen;
use crate::memory::Reader;
use crate::real::Real;
use crate::simd::Isa;
use crate::strip::Strip;
use crate::tables::{Marks, Shared};

pub const MAX_STEPS: usize = interval(size_of::<f32>());

/// What a valid step has for every state.
#[derive(Clone, Copy)]
pub struct Step<S, const L: usize> {
    pub index: usize,
    pub restarts: bool,
    /// Its entries for the starts that it reads, the ends' cotangents, and the table that it writes.
    start: Option<usize>,
    pub d_end: Option<usize>,
    pub written: Option<usize>,
    pub x: Block<S, L>,
    /// Δ before its softplus, Δ, and Δ·x.
    pub logit: Block<S, L>,
    pub delta: Block<S, L>,
    pub drive: Block<S, L>,
}

impl<S: Real, const L: usize> Step<S, L> {
    #[inline(always)]
    pub fn decay(&self, rate: &Block<S, L>, isa: Isa) -> Block<S, L> {
        by_lane(
            #[inline(always)]
            |lane| (self.delta[lane] * rate[lane]).lane_exp2_or_infinity(isa),
        )
    }

    #[inline(always)]
    pub fn advance(&self, state: &Block<S, L>, decay: &Block<S, L>, b: S, isa: Isa) -> Block<S, L> {
        by_lane(|lane| isa.mul_add(decay[lane], state[lane], self.drive[lane] * b))
    }
}

pub struct Slices<'a, S, const L: usize> {
    scan: &'a Selective<&'a [u8]>,
    strip: &'a Strip,
    pub width: usize,
    x: Reader<'a>,
    delta: Reader<'a>,
    pub z: Option<Reader<'a>>,
    couplings: [Reader<'a>; 2],
    flags: Option<Reader<'a>>,
    marks: Option<(Marks<'a>, Mark)>,
    starts: Option<Reader<'a>>,
    bias: Block<S, L>,
    pub skip: Block<S, L>,
    /// `a` for each state, as powers of two.
    pub rates: Vec<Block<S, L>>,
    /// The valid steps of the slice that was loaded last.
    pub steps: Vec<Step<S, L>>,
    /// Their `b` and `c`, by step and then by state.
    pub b: Vec<S>,
    pub c: Vec<S>,
}

impl<'a, S: Real, const L: usize> Slices<'a, S, L> {
    #[inline(always)]
    pub fn new(
        scan: &'a Selective<&'a [u8]>,
        tables: Option<&Shared<'a>>,
        strip: &'a Strip,
    ) -> Self {
        let reader = |array| Reader::new(&scan.frame, array, strip);
        let whole_row = Strip { channels: 0..1, rows: strip.rows.clone(), ..*strip };
        let (width, couplings) = (strip.lanes(), vec![S::zero(); MAX_STEPS * scan.states()]);
        let mut slices = Self {
            scan,
            strip,
            width,
            x: reader(&scan.x),
            delta: reader(&scan.delta),
            z: scan.z.as_ref().map(reader),
            couplings: [&scan.b, &scan.c].map(|array| Reader::new(&scan.frame, array, &whole_row)),
            flags: scan.flags.as_ref().map(reader),
            marks: (scan.flags.as_ref().zip(tables))
                .map(|(flags, x)| (Marks::new(&scan.frame, flags, x, strip), x.written_at)),
            starts: None,
            bias: read(scan.delta_bias.as_ref().map(reader).as_ref(), 0, width),
            skip: read(scan.d.as_ref().map(reader).as_ref(), 0, width),
            rates: Vec::new(),
            steps: Vec::with_capacity(MAX_STEPS),
            b: couplings.clone(),
            c: couplings,
        };
        slices.starts = slices.by_state(tables.and_then(|tables| tables.starts[0].as_ref()));
        slices.rates = slices.states_in(Some(&scan.a));
        let log2_e = S::from_f64(std::f64::consts::LOG2_E);
        slices.rates.as_flattened_mut().iter_mut().for_each(|rate| *rate = *rate * log2_e);
        slices
    }

    /// For an array that has states along time.
    pub fn by_state(&self, array: Option<&Array<&'a [u8]>>) -> Option<Reader<'a>> {
        array.map(|array| Reader::directed(&self.scan.frame, array, self.strip, false))
    }

    pub fn states_in(&self, array: Option<&Array<&'a [u8]>>) -> Vec<Block<S, L>> {
        let reader = self.by_state(array);
        (0..self.scan.states()).map(|state| read(reader.as_ref(), state, self.width)).collect()
    }

    /// What a step that restarts has for one state.
    #[inline(always)]
    pub fn start(&self, step: &Step<S, L>, state: usize) -> Block<S, L> {
        let slot = step.start.map(|entry| entry * self.rates.len() + state);
        slot.map_or(zeros(), |slot| read(self.starts.as_ref(), slot, self.width))
    }

    pub fn count(&self) -> usize {
        self.scan.frame.steps().div_ceil(self.scan.interval())
    }

    /// Loads a slice, and asks for the one that is `onward` from it. Returns all its steps.
    #[inline(always)]
    pub fn load(&mut self, slice: usize, onward: isize, isa: Isa) -> Range<usize> {
        let (scan, interval, states) = (self.scan, self.scan.interval(), self.scan.states());
        let all = slice * interval..scan.frame.steps().min((slice + 1) * interval);
        self.steps.clear();
        for index in all.clone() {
            for reader in [&self.x, &self.delta].into_iter().chain(&self.z) {
                let later = index as isize + onward * interval as isize;
                reader.track().prefetch_step(later, self.width);
            }
            let flag = self.flags.map_or(StepFlag::Continue, |flags| flags.at(index)[0].into());
            if flag == StepFlag::Padding {
                continue;
            }
            for (reader, values) in self.couplings.iter().zip([&mut self.b, &mut self.c]) {
                let bytes = &reader.at(index)[..states * size_of::<S>()];
                widen(scan.frame.state_dtype, bytes, &mut values[self.steps.len() * states..]);
            }
            let x = read::<S, L>(Some(&self.x), index, self.width);
            let given = read::<S, L>(Some(&self.delta), index, self.width);
            let logit: Block<S, L> = by_lane(|lane| given[lane] + self.bias[lane]);
            let delta = match scan.softplus {
                true => by_lane(
                    #[inline(always)]
                    |lane| logit[lane].lane_softplus(isa),
                ),
                false => logit,
            };
            let (drive, restarts) =
                (by_lane(|lane| delta[lane] * x[lane]), flag == StepFlag::FromNothing);
            let entry = |mark| self.marks?.0.entry(mark, index, 0)?;
            let (start, d_end) = (entry(Mark::Starts), entry(Mark::Ends));
            let written = self.marks.and_then(|(_, mark)| entry(mark));
            self.steps.push(Step {
                index,
                restarts,
                start,
                d_end,
                written,
                x,
                logit,
                delta,
                drive,
            });
        }
        all
    }
}
