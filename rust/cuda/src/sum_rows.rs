//! Plans `kernels/common/sum_rows.cu`, which adds up the shares of parameter gradients.

use jax_ext_core::DType;

use crate::arguments::Record;
use crate::program::cuda_type;
use crate::{Address, Error, Launch, Program, WARP_SIZE};

/// The gradients that one launch has room for.
const MAX_SUMS: usize = 4;
const MAX_THREADS: usize = 1024;
const ROWS_PER_THREAD: usize = 4;
/// With a thread for each of so many channels, the GPU is full, and none need share its rows.
const FILLING_CHANNELS: usize = 1 << 16;

/// One gradient: `[groups, rows, channels]` shares, and the `[groups, channels]` sums.
pub struct Sum {
    pub shares: Address,
    pub sums: Address,
    pub channels: usize,
}

pub fn sum_rows(
    dtype: DType,
    groups: usize,
    rows: usize,
    sums: &[Sum],
) -> impl Iterator<Item = Result<Launch, Error>> {
    sums.chunks(MAX_SUMS).map(move |sums| {
        let channels = sums.iter().map(|sum| sum.channels).max().unwrap_or(1);
        let is_wide = channels >= FILLING_CHANNELS;
        let across = channels.min(WARP_SIZE * if is_wide { 8 } else { 1 }).next_power_of_two();
        let sharing = if is_wide { 1 } else { rows.div_ceil(ROWS_PER_THREAD) };
        let down = sharing.next_power_of_two().min(MAX_THREADS / across);
        let blocks_per_group = channels.div_ceil(across);
        let record = |sum: Option<&Sum>| {
            Record::new("Sum")
                .pointer("const SUMMAND", "shares", sum.map(|sum| sum.shares))
                .pointer("SUMMAND", "sums", sum.map(|sum| sum.sums))
                .number("channels", sum.map_or(0, |sum| sum.channels))
        };
        let arguments = Record::new("Arguments")
            .number("rows_per_group", rows)
            .number("blocks_per_group", blocks_per_group)
            .records("params", (0..MAX_SUMS).map(|index| record(sums.get(index))).collect());
        let defines = vec![("SUMMAND", cuda_type(dtype)), ("MAX_THREADS", MAX_THREADS.to_string())];
        let (program, grid) =
            (Program::new("common/sum_rows.cu", defines), [groups * blocks_per_group, sums.len()]);
        Launch::new(program, "sum_rows", grid, [across, down, 1], arguments)
    })
}
