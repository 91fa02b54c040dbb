//! Plans `kernels/common/sum_rows.cuh`, which adds up the shares of parameter gradients.

use crate::{Address, Error, Launch, Program, WARP_SIZE};

/// The most gradients that one launch takes.
pub const MAX_SUMS: usize = 4;

/// One gradient: `[groups, rows, channels]` shares, and the `[groups, channels]` sums.
pub struct Sum {
    pub shares: Address,
    pub sums: Address,
    pub channels: usize,
}

/// `program` must include the kernel.
pub fn sum_rows(
    program: Program,
    groups: usize,
    rows: usize,
    sums: &[Sum],
) -> Result<Launch, Error> {
    const MAX_THREADS: usize = 1024;
    const ROWS_PER_THREAD: usize = 4;
    assert!(sums.len() <= MAX_SUMS);
    let channels = sums.iter().map(|sum| sum.channels).max().unwrap_or(1);
    let across = channels.min(WARP_SIZE).next_power_of_two();
    let down = rows.div_ceil(ROWS_PER_THREAD).next_power_of_two().min(MAX_THREADS / across);
    let blocks_per_group = channels.div_ceil(across);
    let mut arguments = vec![rows as u64, blocks_per_group as u64];
    arguments.extend(sums.iter().flat_map(|sum| [sum.shares.0, sum.sums.0, sum.channels as u64]));
    arguments.resize(2 + 3 * MAX_SUMS, 0);
    let grid = [groups * blocks_per_group, sums.len()];
    Launch::new(program, "sum_rows", grid, [across, down, 1], arguments)
}
