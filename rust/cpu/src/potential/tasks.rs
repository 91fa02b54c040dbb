//! Cuts a call into tasks, and shares them among threads. The cut does not depend on the threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use jax_ext_core::potential::Mixtures;

use super::{LANES, table};
use crate::Threads;

/// Few mixtures are split until there are about this many tasks.
const ENOUGH_TASKS: usize = 128;
/// About what a thread gets through in the time that it takes to wake another.
const TERMS_PER_TASK: usize = 1 << 16;
/// Each task fits its own table, which takes about as long as reading this many elements from it.
const POSITIONS_PER_TABLE: usize = 1 << 16;

/// Some positions of one mixture.
pub struct Task {
    /// By mixture, then by positions.
    pub index: usize,
    pub mixture: usize,
    pub positions: Range<usize>,
}

pub struct Tasks {
    pub count: usize,
    pub per_mixture: usize,
    positions: usize,
    workers: usize,
}

impl Tasks {
    pub fn new(call: &Mixtures<&[u8]>) -> Self {
        let (mixtures, positions) = (call.mixture_axes.count(), call.position_axes.count());
        let terms = positions.next_multiple_of(LANES) * call.components();
        let most = match table::may_pay(positions, call.components()) {
            true => positions / POSITIONS_PER_TABLE,
            false => terms / TERMS_PER_TASK,
        };
        let per_mixture = (ENOUGH_TASKS / mixtures.max(1)).min(most).max(1);
        let workers = (mixtures * terms / TERMS_PER_TASK).max(1);
        Self { count: mixtures * per_mixture, per_mixture, positions, workers }
    }

    pub fn for_each(&self, threads: &dyn Threads, work: impl Fn(Task) + Sync) {
        let length = self.positions.div_ceil(self.per_mixture).next_multiple_of(LANES);
        let queue = AtomicUsize::new(0);
        let next = || Some(queue.fetch_add(1, Ordering::Relaxed)).filter(|&next| next < self.count);
        threads.share(self.workers.min(threads.count()) - 1, &|| {
            while let Some(index) = next() {
                let start = index % self.per_mixture * length;
                let positions = start..self.positions.min(start + length);
                work(Task { index, mixture: index / self.per_mixture, positions });
            }
        });
    }
}
