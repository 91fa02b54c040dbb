//! Cuts a call into strips, and shares them among threads.

use std::iter::repeat;
use std::ops::Range;
use std::sync::Mutex;

use jax_ext_core::{Array, Frame};
use ndarray::{ArrayViewMut3, ArrayViewMut5, Axis};

use crate::Threads;
use crate::memory::Writer;
use crate::strip::{Strip, row_axis};

/// Strips start on a cache line, even for 16-bit data, so that threads seldom share one.
const CHANNEL_ALIGNMENT: usize = 32;
/// About what a thread gets through in the time that it takes to wake another.
const ELEMENTS_PER_THREAD: usize = 1 << 15;
/// Threads claim small strips several at a time, so that each works through one stretch of memory.
const ELEMENTS_PER_CLAIM: usize = 1 << 14;
const MAX_CLAIM: usize = 32;

/// How one call is cut.
#[derive(Clone, Copy)]
pub struct Strips {
    /// The rows before and after the time axis.
    outer: usize,
    inner: usize,
    /// The size of the [`row_axis`].
    line: usize,
    steps: usize,
    channels: usize,
    /// A full strip's rows and channels.
    height: usize,
    width: usize,
    reverse: bool,
    workers: usize,
}

impl Strips {
    /// `None` if the call has no rows or no channels. A strip has at most `widest` lanes, a multiple
    /// of 32, and has several rows only if `joins_rows`. An element is `weight` times the usual work.
    pub fn new(
        frame: &Frame,
        widest: usize,
        joins_rows: bool,
        weight: usize,
        threads: usize,
    ) -> Option<Self> {
        let (rows, steps, channels) = (frame.rows(), frame.steps(), frame.channels());
        if rows * channels == 0 {
            return None;
        }
        let work = (rows * steps * channels).saturating_mul(weight);
        let workers = (work / ELEMENTS_PER_THREAD).clamp(1, threads);
        let per_row = workers.div_ceil(rows).max(channels.div_ceil(widest));
        let width = channels.div_ceil(per_row).next_multiple_of(CHANNEL_ALIGNMENT);
        let line = row_axis(frame).map_or(1, |axis| frame.shape[axis]);
        let height = if joins_rows { (widest / channels).min(rows / workers).max(1) } else { 1 };
        let outer = frame.shape[..frame.time_axis].iter().product();
        let workers = workers.min(rows * channels.div_ceil(width));
        let (inner, reverse) = (rows / outer, frame.reverse);
        Some(Self { outer, inner, line, steps, channels, height, width, reverse, workers })
    }

    /// Those of a full strip.
    pub fn lanes(self) -> usize {
        self.height * self.width.min(self.channels)
    }

    /// Each strip's part of a result that has a value for every step.
    pub fn of_steps(self, array: Array<&mut [u8]>) -> impl Iterator<Item = Writer<'_>> + Send {
        self.writers(array, self.steps, self.reverse)
    }

    /// Each strip's part of a result that has `slots` values along the time axis, in a fixed order.
    pub fn of_slots(
        self,
        array: Array<&mut [u8]>,
        slots: usize,
    ) -> impl Iterator<Item = Writer<'_>> + Send {
        self.writers(array, slots, false)
    }

    fn writers(
        self,
        array: Array<&mut [u8]>,
        steps: usize,
        flipped: bool,
    ) -> impl Iterator<Item = Writer<'_>> + Send {
        let Array { dtype, memory, .. } = array;
        let views = self.views(memory, steps, 1, dtype.size()).flatten();
        views.map(move |bytes| Writer::new(dtype, bytes, flipped))
    }

    /// For each block of a result, each strip's part: by step, row and byte.
    pub fn views(
        self,
        memory: &mut [u8],
        steps: usize,
        blocks: usize,
        channel_bytes: usize,
    ) -> impl Iterator<Item = impl Iterator<Item = ArrayViewMut3<'_, u8>> + Send> + Send {
        let block_bytes = self.channels * channel_bytes;
        let all = self.view(memory, steps, blocks * block_bytes);
        all.into_axis_chunks_iter_mut(Axis(4), block_bytes)
            .map(move |block| self.split(block, channel_bytes))
    }

    /// By two axes of lines of rows, then by step, by row of the line, and by byte.
    fn view(self, memory: &mut [u8], steps: usize, bytes: usize) -> ArrayViewMut5<'_, u8> {
        let Self { outer, inner, line, .. } = self;
        let (shape, order) = match inner {
            1 => ([outer / line, 1, line, steps, bytes], [0, 1, 3, 2, 4]),
            _ => ([outer, steps, inner / line, line, bytes], [0, 2, 1, 3, 4]),
        };
        let view = ArrayViewMut5::from_shape(shape, memory).expect("the call was checked");
        view.permuted_axes(order)
    }

    fn split(
        self,
        bytes: ArrayViewMut5<'_, u8>,
        channel_bytes: usize,
    ) -> impl Iterator<Item = ArrayViewMut3<'_, u8>> + Send {
        (bytes.into_outer_iter_mut())
            .flat_map(|lines| lines.into_outer_iter_mut())
            .flat_map(move |line| line.into_axis_chunks_iter_mut(Axis(1), self.height))
            .flat_map(move |rows| {
                rows.into_axis_chunks_iter_mut(Axis(2), self.width * channel_bytes)
            })
    }

    fn iter(self) -> impl Iterator<Item = Strip> + Send {
        let lines = pieces(0..self.outer * self.inner, self.line);
        (lines.flat_map(move |line| pieces(line, self.height)))
            .flat_map(move |rows| repeat(rows).zip(pieces(0..self.channels, self.width)))
            .enumerate()
            .map(|(index, (rows, channels))| Strip { index, rows, channels })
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
        let queue = Mutex::new(self.iter().map(|strip| (strip, writers())));
        let elements = self.lanes() * self.steps.max(1);
        let per_claim = (ELEMENTS_PER_CLAIM / elements).clamp(1, MAX_CLAIM);
        threads.share(self.workers - 1, &|| {
            let (mut workspace, mut claimed) = (workspace(), Vec::new());
            loop {
                // A poisoned queue means that another thread is already reporting a panic.
                if let Ok(mut queue) = queue.lock() {
                    claimed.extend(queue.by_ref().take(per_claim));
                }
                if claimed.is_empty() {
                    return;
                }
                claimed.drain(..).for_each(|(strip, writers)| work(&mut workspace, strip, writers));
            }
        });
    }
}

/// Cuts `range` into pieces of `size`. The last may be shorter.
fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// The next strip's part of a result.
pub fn part<'a>(parts: &mut impl Iterator<Item = Writer<'a>>) -> Writer<'a> {
    parts.next().expect("a result has a part for every strip")
}
