//! Cuts rows into runs, and deals the runs to blocks. A pure function of the shape and the device.

use itertools::Itertools;

use super::tiling::Tiling;
use crate::{Device, WARP_SIZE};

/// A thread sums a whole run's products in the state's dtype, so this bounds the rounding error.
const LONGEST_RUN: usize = 1024;

/// What has to be walked.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub columns_per_row: usize,
    pub groups: usize,
    pub rows_per_group: usize,
    /// In a row, with the carry's if they have results.
    pub steps: usize,
    /// The steps that a run has to look at before its first.
    pub lead: usize,
    /// Whether a thread can walk one run after another.
    pub takes_turns: bool,
    /// How many shares of the parameter gradients the scratch can hold, if there are any to sum.
    pub most_shares: Option<usize>,
}

/// The run-time shape of a launch. See `Extents` in `kernels/conv/run.cuh`.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// A block's columns, bands and runs.
    pub block: [usize; 3],
    pub run_steps: usize,
    pub runs_per_row: usize,
    pub shares: usize,
}

impl Schedule {
    pub fn choose(work: &Workload, tiling: Tiling, device: Device) -> Self {
        #[cfg(feature = "tuning")]
        if let Some([.., columns, run_steps, waves]) = crate::forced_plan::<8>() {
            let plan = Self::new(work, tiling, columns, run_steps);
            return if waves == 0 { plan } else { plan.within(waves, work, tiling, device) };
        }
        // Short runs keep the blocks close together in memory, but each reads its lead again.
        let longest = (2 * work.lead * work.lead).clamp(2 * tiling.steps, LONGEST_RUN);
        let runs = (0..).map(|power| tiling.steps << power).take_while(|&run| run <= longest);
        // A wide filter has room for few shares. It is bound by arithmetic, so narrow blocks will do.
        let columns = [WARP_SIZE, WARP_SIZE / 2, WARP_SIZE / 4].into_iter();
        let columns = columns.take(if tiling.bands > 1 && work.takes_turns { 3 } else { 1 });
        let candidates = columns.cartesian_product(runs).flat_map(|(columns, run)| {
            let plan = Self::new(work, tiling, columns, run);
            [work.takes_turns.then(|| plan.within(1, work, tiling, device)), Some(plan)]
        });
        let cheapest = candidates.flatten().min_by_key(|plan| plan.cost(work, tiling, device));
        cheapest.expect("there are candidates")
    }

    /// With as many shares as there is room for.
    fn new(work: &Workload, tiling: Tiling, most_columns: usize, longest_run: usize) -> Self {
        let threads = tiling.max_threads / tiling.bands;
        let columns = work.columns_per_row.min(most_columns).min(1 << threads.ilog2());
        let runs_per_row = work.steps.div_ceil(longest_run).max(1);
        let runs = work.rows_per_group * runs_per_row;
        // CUDA allows a block no more than 64 threads along z.
        let runs_per_block = (threads / columns).min(runs).min(64);
        Self {
            block: [columns, tiling.bands, runs_per_block],
            run_steps: work.steps.div_ceil(runs_per_row).max(1).next_multiple_of(tiling.steps),
            runs_per_row,
            shares: runs.div_ceil(runs_per_block).min(work.most_shares.unwrap_or(usize::MAX)),
        }
    }

    /// With no more shares than the device holds in so many waves.
    fn within(self, waves: usize, work: &Workload, tiling: Tiling, device: Device) -> Self {
        let room = waves * device.multiprocessors * tiling.min_blocks;
        Self { shares: self.shares.min(room / (self.blocks(work) / self.shares)).max(1), ..self }
    }

    pub fn blocks(&self, work: &Workload) -> usize {
        work.columns_per_row.div_ceil(self.block[0]) * self.shares * work.groups
    }

    /// The steps that the busiest multiprocessor walks, one after another.
    fn cost(&self, work: &Workload, tiling: Tiling, device: Device) -> usize {
        let waves = self.blocks(work).div_ceil(device.multiprocessors * tiling.min_blocks);
        let turns = (work.rows_per_group * self.runs_per_row).div_ceil(self.shares * self.block[2]);
        let start_up = work.lead + tiling.steps;
        waves * (turns * (self.run_steps + start_up) + start_up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_has_a_thread_and_every_share_has_room() {
        let device = crate::device::H100;
        for (columns_per_row, rows_per_group, steps) in
            [(1, 1, 1), (3, 70_000, 4), (65_536, 1, 4), (1003, 7, 1001), (512, 1, 1 << 20)]
        {
            for (bands, most_shares) in [(1, None), (1, Some(1)), (4, Some(39)), (32, None)] {
                let tiling = Tiling { bands, width: 1, steps: 8, max_threads: 256, min_blocks: 1 };
                let takes_turns = most_shares.is_some();
                let work = Workload {
                    columns_per_row,
                    groups: 2,
                    rows_per_group,
                    steps,
                    lead: 19,
                    takes_turns,
                    most_shares,
                };
                let plan = Schedule::choose(&work, tiling, device);
                assert!(plan.block.iter().product::<usize>() <= tiling.max_threads);
                assert!(plan.runs_per_row * plan.run_steps >= steps);
                assert_eq!(plan.run_steps % tiling.steps, 0);
                assert!((1..=most_shares.unwrap_or(usize::MAX)).contains(&plan.shares));
                let threads = plan.shares * plan.block[2];
                assert!(takes_turns || threads >= rows_per_group * plan.runs_per_row);
            }
        }
    }
}
