//! Cuts a call into strips, and shares them among threads.

use std::ops::Range;
use std::sync::Mutex;

use jax_ext_core::{Array, DType, Sweep};
use ndarray::{ArrayViewMut4, Axis};

use super::memory::{MAX_CHANNELS, Writer};
use crate::Threads;

/// Strips start on a cache line, even for 16-bit data, so that threads seldom share one.
const CHANNEL_ALIGNMENT: usize = 32;
/// About what a thread gets through in the time that it takes to wake another.
const ELEMENTS_PER_THREAD: usize = 1 << 15;

/// Some neighbouring channels of one row, over all steps.
pub struct Strip {
    pub row: usize,
    pub channels: Range<usize>,
}

/// How one call is cut.
#[derive(Clone, Copy)]
pub struct Strips {
    /// The rows before and after the time axis.
    outer: usize,
    inner: usize,
    steps: usize,
    channels: usize,
    width: usize,
    reverse: bool,
    workers: usize,
}

impl Strips {
    /// `None` if the call has no rows or no channels.
    pub fn new<R>(sweep: &Sweep<R>, threads: usize) -> Option<Self> {
        let (rows, steps, channels) = (sweep.rows(), sweep.steps(), sweep.channels());
        if rows * channels == 0 {
            return None;
        }
        let workers = (rows * steps * channels / ELEMENTS_PER_THREAD).clamp(1, threads);
        let per_row = workers.div_ceil(rows).max(channels.div_ceil(MAX_CHANNELS));
        let width = channels.div_ceil(per_row).next_multiple_of(CHANNEL_ALIGNMENT);
        let outer = sweep.shape[..sweep.time_axis].iter().product();
        let workers = workers.min(rows * channels.div_ceil(width));
        Some(Self {
            outer,
            inner: rows / outer,
            steps,
            channels,
            width,
            reverse: sweep.reverse,
            workers,
        })
    }

    /// Each strip's part of a result that has a value for every step.
    pub fn of_steps(self, array: Array<&mut [u8]>) -> impl Iterator<Item = Writer<'_>> + Send {
        self.split(array.dtype, self.view(array, self.steps, 1))
    }

    /// The same for each block of a result that has several side by side.
    pub fn of_blocks(
        self,
        array: Array<&mut [u8]>,
    ) -> impl Iterator<Item = impl Iterator<Item = Writer<'_>> + Send> {
        let (dtype, blocks) = (array.dtype, array.shape[array.shape.len() - 1] / self.channels);
        let bytes = self.view(array, self.steps, blocks);
        let blocks = bytes.into_axis_chunks_iter_mut(Axis(3), self.channels * dtype.size());
        blocks.map(move |block| self.split(dtype, block))
    }

    /// Each strip's part of a result that has one value for all steps.
    pub fn of_rows(self, array: Array<&mut [u8]>) -> impl Iterator<Item = Writer<'_>> + Send {
        self.split(array.dtype, self.view(array, 1, 1))
    }

    fn view(self, array: Array<&mut [u8]>, steps: usize, blocks: usize) -> ArrayViewMut4<'_, u8> {
        let shape = [self.outer, steps, self.inner, blocks * self.channels * array.dtype.size()];
        let mut bytes =
            ArrayViewMut4::from_shape(shape, array.memory).expect("the call was checked");
        if self.reverse {
            bytes.invert_axis(Axis(1));
        }
        bytes
    }

    fn split(
        self,
        dtype: DType,
        bytes: ArrayViewMut4<'_, u8>,
    ) -> impl Iterator<Item = Writer<'_>> + Send {
        (bytes.into_outer_iter_mut())
            .flat_map(|rows| rows.into_axis_iter_mut(Axis(1)))
            .flat_map(move |row| row.into_axis_chunks_iter_mut(Axis(1), self.width * dtype.size()))
            .map(move |bytes| Writer::new(dtype, bytes))
    }

    /// Runs `work` on every strip. `writers` gives each strip's results, in the strips' order.
    /// `workspace` is called once for each thread.
    pub fn for_each<Workspace, Writers>(
        self,
        threads: &dyn Threads,
        mut writers: impl FnMut() -> Writers + Send,
        workspace: impl Fn() -> Workspace + Sync,
        work: impl Fn(&mut Workspace, Strip, Writers) + Sync,
    ) {
        let strips = (0..self.outer * self.inner).flat_map(|row| {
            let starts = (0..self.channels).step_by(self.width);
            starts.map(move |start| Strip {
                row,
                channels: start..self.channels.min(start + self.width),
            })
        });
        let queue = Mutex::new(strips.map(|strip| (strip, writers())));
        // A poisoned queue means that another thread is already reporting a panic.
        let next = || queue.lock().ok()?.next();
        threads.share(self.workers - 1, &|| {
            let mut workspace = workspace();
            while let Some((strip, writers)) = next() {
                work(&mut workspace, strip, writers);
            }
        });
    }
}

/// The next strip's part of a result.
pub fn part<'a>(parts: &mut impl Iterator<Item = Writer<'a>>) -> Writer<'a> {
    parts.next().expect("a result has a part for every strip")
}
