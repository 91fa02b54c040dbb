//! Cuts a call into strips, and shares them among threads.

use std::ops::Range;
use std::sync::Mutex;

use jax_ext_core::{Array, DType, Frame};
use ndarray::{ArrayViewMut4, Axis};

use crate::Threads;
use crate::memory::Writer;

/// Strips start on a cache line, even for 16-bit data, so that threads seldom share one.
const CHANNEL_ALIGNMENT: usize = 32;
/// About what a thread gets through in the time that it takes to wake another.
const ELEMENTS_PER_THREAD: usize = 1 << 15;

/// Some neighbouring channels of one row, over all steps.
pub struct Strip {
    /// Its place in the order that strips are handed out: by row, then by channels.
    pub index: usize,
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
    /// `None` if the call has no rows or no channels. `widest` is a multiple of 32 channels.
    pub fn new(frame: &Frame, widest: usize, threads: usize) -> Option<Self> {
        let (rows, steps, channels) = (frame.rows(), frame.steps(), frame.channels());
        if rows * channels == 0 {
            return None;
        }
        let workers = (rows * steps * channels / ELEMENTS_PER_THREAD).clamp(1, threads);
        let per_row = workers.div_ceil(rows).max(channels.div_ceil(widest));
        let width = channels.div_ceil(per_row).next_multiple_of(CHANNEL_ALIGNMENT);
        let outer = frame.shape[..frame.time_axis].iter().product();
        let workers = workers.min(rows * channels.div_ceil(width));
        Some(Self {
            outer,
            inner: rows / outer,
            steps,
            channels,
            width,
            reverse: frame.reverse,
            workers,
        })
    }

    /// Each strip's part of a result that has a value for every step.
    pub fn of_steps(self, array: Array<&mut [u8]>) -> impl Iterator<Item = Writer<'_>> + Send {
        self.split(array.dtype, self.view(array, self.steps, 1, self.reverse))
    }

    /// The same for each block of a result that has several side by side.
    pub fn of_blocks(
        self,
        array: Array<&mut [u8]>,
    ) -> impl Iterator<Item = impl Iterator<Item = Writer<'_>> + Send> {
        let (dtype, blocks) = (array.dtype, array.shape[array.shape.len() - 1] / self.channels);
        let bytes = self.view(array, self.steps, blocks, self.reverse);
        let blocks = bytes.into_axis_chunks_iter_mut(Axis(3), self.channels * dtype.size());
        blocks.map(move |block| self.split(dtype, block))
    }

    /// Each strip's part of a result that has one value for all steps.
    pub fn of_rows(self, array: Array<&mut [u8]>) -> impl Iterator<Item = Writer<'_>> + Send {
        self.of_slots(array, 1)
    }

    /// Each strip's part of a result that has `slots` values along the time axis, in a fixed order.
    pub fn of_slots(
        self,
        array: Array<&mut [u8]>,
        slots: usize,
    ) -> impl Iterator<Item = Writer<'_>> + Send {
        self.split(array.dtype, self.view(array, slots, 1, false))
    }

    fn view(
        self,
        array: Array<&mut [u8]>,
        steps: usize,
        blocks: usize,
        flipped: bool,
    ) -> ArrayViewMut4<'_, u8> {
        let shape = [self.outer, steps, self.inner, blocks * self.channels * array.dtype.size()];
        let mut bytes =
            ArrayViewMut4::from_shape(shape, array.memory).expect("the call was checked");
        if flipped {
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
        let per_row = self.channels.div_ceil(self.width);
        let strips = (0..self.outer * self.inner * per_row).map(|index| {
            let start = index % per_row * self.width;
            Strip {
                index,
                row: index / per_row,
                channels: start..self.channels.min(start + self.width),
            }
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
