//! Gathers a mixture's positions into lanes, and scatters results back.

use std::sync::{Mutex, PoisonError};

use jax_ext_core::Array;
use jax_ext_core::potential::Mixtures;

use super::LANES;
use super::tasks::Task;
use crate::elements::{narrow, widen};
use crate::real::Real;

pub type Lanes<S> = [S; LANES];

/// Mixtures interleave in memory, so threads take turns at a result.
pub type Shared<'a> = Mutex<Array<&'a mut [u8]>>;

/// Up to [`LANES`] elements of x.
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

impl Batch {
    /// Spare lanes repeat the first element.
    #[inline(always)]
    pub fn read<S: Real>(&self, array: &Array<&[u8]>) -> Lanes<S> {
        let (mut values, size) = ([S::zero(); LANES], array.dtype.size());
        for (lane, &offset) in self.offsets[..self.count].iter().enumerate() {
            widen(array.dtype, &array.memory[offset * size..][..size], &mut values[lane..=lane]);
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
        for (lane, &offset) in self.offsets[..self.count].iter().enumerate() {
            narrow(dtype, &values[lane..=lane], &mut array.memory[offset * size..][..size]);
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
