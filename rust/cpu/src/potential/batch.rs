//! Gathers a mixture's positions into lanes, and scatters results back.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use jax_ext_core::Array;
use jax_ext_core::potential::Mixtures;

use super::LANES;
use super::tasks::Task;
use crate::elements::{narrow, narrow_at, widen, widen_at};
use crate::real::Real;

pub type Lanes<S> = [S; LANES];

/// Mixtures interleave in memory, so threads take turns at a result.
pub type Shared<'a> = Mutex<Array<&'a mut [u8]>>;

/// A bit for each lane whose element a table lacks.
pub type Missed = u64;

/// Up to [`LANES`] elements of x, in the order of memory.
pub struct Batch {
    offsets: Lanes<usize>,
    count: usize,
}

pub fn batches<'a>(call: &'a Mixtures<&[u8]>, task: &Task) -> impl Iterator<Item = Batch> + 'a {
    let (origin, end) = (call.mixture_axes.offset(task.mixture), task.positions.end);
    task.positions.clone().step_by(LANES).map(move |first| {
        let (count, row) = (LANES.min(end - first), call.position_axes.innermost());
        let (mut offsets, mut lane) = ([0; LANES], 0);
        while lane < count {
            let start = origin + call.position_axes.offset(first + lane);
            let run = (row.size - (first + lane) % row.size).min(count - lane);
            (0..run).for_each(|step| offsets[lane + step] = start + step * row.stride);
            lane += run;
        }
        Batch { offsets, count }
    })
}

/// Shows every batch to `interpolate`, and gathers the elements that it misses into new ones.
pub fn missed_by(
    mut batches: impl Iterator<Item = Batch>,
    mut interpolate: impl FnMut(&Batch) -> Missed,
) -> impl Iterator<Item = Batch> {
    let mut waiting = Vec::new();
    std::iter::from_fn(move || {
        while waiting.len() < LANES
            && let Some(batch) = batches.next()
        {
            match interpolate(&batch) {
                0 => {}
                Missed::MAX if waiting.is_empty() => return Some(batch),
                missed => {
                    let lanes = (0..batch.count).filter(|lane| missed >> lane & 1 == 1);
                    waiting.extend(lanes.map(|lane| batch.offsets[lane]));
                }
            }
        }
        let (mut offsets, count) = ([0; LANES], waiting.len().min(LANES));
        offsets[..count].copy_from_slice(waiting.drain(..count).as_slice());
        (count != 0).then_some(Batch { offsets, count })
    })
}

impl Batch {
    /// The elements' bytes, if they are neighbours.
    #[inline(always)]
    fn run(&self, size: usize) -> Option<Range<usize>> {
        let (first, end) = (self.offsets[0], self.offsets[self.count - 1] + 1);
        (end - first == self.count).then_some(first * size..end * size)
    }

    /// Spare lanes repeat the first element.
    #[inline(always)]
    pub fn read<S: Real>(&self, array: &Array<&[u8]>) -> Lanes<S> {
        let (mut values, size) = ([S::zero(); LANES], array.dtype.size());
        if let Some(run) = self.run(size) {
            widen(array.dtype, &array.memory[run], &mut values[..self.count]);
        } else {
            widen_at(array.dtype, array.memory, &self.offsets[..self.count], &mut values);
        }
        let first = values[0];
        values[self.count..].fill(first);
        values
    }

    /// Spare lanes are 0, as are all if the call left the cotangent out.
    #[inline(always)]
    pub fn read_cotangent<S: Real>(&self, array: &Option<Array<&[u8]>>) -> Lanes<S> {
        let mut values = array.as_ref().map_or([S::zero(); LANES], |array| self.read(array));
        values[self.count..].fill(S::zero());
        values
    }

    #[inline(always)]
    pub fn write<S: Real>(&self, values: &Lanes<S>, result: &Shared<'_>) {
        let mut array = result.lock().unwrap_or_else(PoisonError::into_inner);
        let (dtype, size) = (array.dtype, array.dtype.size());
        if let Some(run) = self.run(size) {
            narrow(dtype, &values[..self.count], &mut array.memory[run]);
        } else {
            narrow_at(dtype, values, &self.offsets[..self.count], array.memory);
        }
    }
}

/// `std::array::from_fn`, in a form that vectorises.
#[inline(always)]
pub fn each_lane<S: Real>(value: impl Fn(usize) -> S) -> Lanes<S> {
    let mut values = [S::zero(); LANES];
    values.iter_mut().enumerate().for_each(|(lane, slot)| *slot = value(lane));
    values
}
