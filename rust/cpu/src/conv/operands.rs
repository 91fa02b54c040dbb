//! A strip of the operands that both passes read. Steps count in the forward pass's order.

use std::iter::from_fn;
use std::ops::Range;

use bytemuck::pod_read_unaligned;
use jax_ext_core::conv::Filter;
use jax_ext_core::{DType, StepFlag};
use jax_ext_ir::Mark;

use super::window::Window;
use crate::memory::{Lanes, MAX_LANES, Reader};
use crate::prefetch::Track;
use crate::real::Real;
use crate::strip::Strip;
use crate::tables::{Marks, Shared};

/// Steps that belong together.
pub struct Segment {
    pub steps: Range<usize>,
    pub is_padding: bool,
    pub follows_carry: bool,
}

pub struct Operands<'a> {
    pub width: usize,
    pub taps: usize,
    steps: usize,
    first_step: usize,
    x: Option<Reader<'a>>,
    w: Reader<'a>,
    flags: Option<Reader<'a>>,
    carry: Option<Reader<'a>>,
    marks: Option<Marks<'a>>,
    starts: Option<Reader<'a>>,
}

impl<'a> Operands<'a> {
    pub fn new(filter: &Filter<&'a [u8]>, tables: Option<&Shared<'a>>, strip: &Strip) -> Self {
        let frame = &filter.frame;
        let reader = |array| Reader::new(frame, array, strip);
        let first_step = filter.first_step.as_ref().map_or(0, |array| {
            let bytes = &reader(array).at(0)[..array.dtype.size()];
            match array.dtype {
                DType::I32 => pod_read_unaligned::<i32>(bytes).into(),
                _ => pod_read_unaligned::<i64>(bytes),
            }
        });
        Self {
            // The `min` changes nothing, but lets the compiler drop bounds checks.
            width: strip.lanes().min(MAX_LANES),
            taps: filter.taps(),
            steps: frame.steps(),
            first_step: first_step.clamp(0, frame.steps() as i64) as usize,
            x: filter.x.as_ref().map(reader),
            w: Reader::directed(frame, &filter.w, strip, !filter.newest_first),
            flags: filter.flags.as_ref().map(reader),
            carry: filter.initial_carry.as_ref().map(|c| Reader::directed(frame, c, strip, false)),
            marks: filter
                .flags
                .as_ref()
                .zip(tables)
                .map(|(x, tables)| Marks::new(frame, x, tables, strip)),
            starts: tables
                .and_then(|x| Some(Reader::directed(frame, x.starts[0].as_ref()?, strip, false))),
        }
    }

    /// Slides the taps in by their lags. The last that `lags` gives becomes the newest.
    #[inline(always)]
    pub fn load_filter<S: Real, const BLOCK: usize>(
        &self,
        lags: impl Iterator<Item = usize>,
        filter: &mut Window<S, BLOCK>,
        spare: &mut Lanes<S>,
    ) {
        filter.reset(self.width);
        for lag in lags {
            self.w.read(lag, &mut spare.0[..self.width]);
            filter.slide(spare);
        }
    }

    /// The input `lag` steps before `step`, as `segment` sees it.
    #[inline(always)]
    pub fn read_input<S: Real>(
        &self,
        segment: &Segment,
        step: usize,
        lag: usize,
        lanes: &mut Lanes<S>,
    ) {
        let values = &mut lanes.0[..self.width];
        let before_start = (segment.steps.start + lag).saturating_sub(step);
        match (self.x, self.carry) {
            (Some(x), _) if before_start == 0 => x.read(step - lag, values),
            (_, Some(carry)) if segment.follows_carry && (1..self.taps).contains(&before_start) => {
                carry.read(self.taps - 1 - before_start, values)
            }
            _ => values.fill(S::zero()),
        }
    }

    /// A step's entry, if it has this mark.
    #[inline(always)]
    pub fn entry(&self, mark: Mark, step: usize) -> Option<usize> {
        self.marks?.entry(mark, step, 0)?
    }

    /// What a step's sum starts from: the bias, and what its segment's own carry adds.
    #[inline(always)]
    pub fn start_sum<S: Real>(&self, step: usize, bias: &Lanes<S>, sum: &mut Lanes<S>) {
        let (sum, bias) = (&mut sum.0[..self.width], &bias.0[..self.width]);
        let Some((starts, entry)) = self.starts.zip(self.entry(Mark::Starts, step)) else {
            return sum.copy_from_slice(bias);
        };
        starts.read(entry, sum);
        sum.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum = *sum + bias);
    }

    pub fn x_track(&self) -> Option<Track> {
        self.x.as_ref().map(Reader::track)
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        let flag = |step| self.flags.map_or(StepFlag::Continue, |flags| flags.at(step)[0].into());
        let mut next = 0;
        from_fn(move || {
            let start = Some(next).filter(|&start| start < self.steps)?;
            let is_padding = flag(start) == StepFlag::Padding;
            let goes_on = if is_padding { StepFlag::Padding } else { StepFlag::Continue };
            next =
                (start + 1..self.steps).find(|&step| flag(step) != goes_on).unwrap_or(self.steps);
            Some(Segment {
                steps: start..next,
                is_padding,
                follows_carry: start == self.first_step,
            })
        })
    }
}
