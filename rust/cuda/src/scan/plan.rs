//! From a pass's tiling to its launches.

use jax_ext_core::{Array, Frame};

use super::tiling::{Engine, Tiling};
use super::workload::Workload;
use crate::layout::Layout;
use crate::sum_rows::{MAX_SUMS, Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Program};

/// A pass, with its kernel chosen. Scratch holds the board, then the parameter gradients' shares.
pub struct Plan<'a> {
    pub frame: &'a Frame,
    pub layout: Layout<'a>,
    pub work: Workload,
    pub tiling: Tiling,
    pub device: Device,
    pub program: Program,
    pub kernel: String,
    /// The size that the kernel was told its `Arguments` have.
    pub argument_bytes: usize,
    /// One for each of the pointers to shares that end those arguments.
    pub d_params: Vec<Option<Array<Address>>>,
    pub scratch: Address,
}

impl Plan<'_> {
    /// The launches, in order.
    pub fn launches(&self) -> Result<Vec<Launch>, Error> {
        let channels = self.frame.channels();
        if channels == 0 {
            return Ok(Vec::new());
        }
        let stacks = self.tiling.columns(&self.work) * self.tiling.width / channels;
        // Each stack's tiles have a share in a parameter gradient. A lone share is written in place.
        let tiles = self.tiling.split_tiles(&self.work);
        let groups = self.d_params.iter().flatten().next().map_or(0, |d| d.size() / channels);
        let needs_sum = groups != 0 && groups != stacks * tiles;
        let board_values = self.tiling.board_values(&self.work);
        let parts = self.frame.state_dtype.parts();
        let mut sums = Vec::new();
        let mut shares = vec![Address(0); self.d_params.len()];
        for (shares, d_param) in shares.iter_mut().zip(&self.d_params) {
            let Some(Array { memory: gradient, .. }) = *d_param else { continue };
            *shares = gradient;
            if needs_sum {
                let taken = board_values + sums.len() * tiles * stacks * channels;
                *shares = self.scratch.plus(taken * self.work.state_bytes);
                sums.push(Sum { shares: *shares, sums: gradient, channels: channels * parts });
            }
        }
        let clear =
            (self.tiling.engine == Engine::Split).then(|| self.clear_board(board_values * parts));
        let scan = (stacks != 0).then(|| self.scan(tiles, &shares));
        let sums = sums
            .chunks(MAX_SUMS)
            .map(|sums| sum_rows(self.program.clone(), groups, stacks * tiles / groups, sums));
        clear.into_iter().chain(scan).chain(sums).collect()
    }

    /// See `kernels/scan/board.cuh`.
    fn clear_board(&self, words: usize) -> Result<Launch, Error> {
        const THREADS: usize = 256;
        const WORDS_PER_THREAD: usize = 8;
        let blocks = words.div_ceil(THREADS * WORDS_PER_THREAD);
        let arguments = vec![self.scratch.0, words as u64];
        Launch::new(self.program.clone(), "clear_board", [blocks, 1], [THREADS, 1, 1], arguments)
    }

    fn scan(&self, tiles: usize, shares: &[Address]) -> Result<Launch, Error> {
        let frame = self.frame;
        let columns_per_row = frame.channels() / self.tiling.width;
        let (columns, board) = (self.tiling.columns(&self.work), self.scratch.0 as usize);
        let lead = self.tiling.lead_steps(&self.work, self.device);
        // `Extents` in `kernels/scan/memory.cuh`.
        let mut arguments =
            self.layout.encode(&[frame.steps(), columns, columns_per_row, tiles, lead, board]);
        arguments.extend(shares.iter().map(|share| share.0));
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&arguments[..]), self.argument_bytes);
        let blocks = self.tiling.column_blocks(&self.work) * tiles;
        let block = [self.tiling.threads_across(), self.tiling.warps(&self.work), 1];
        Launch::new(self.program.clone(), &self.kernel, [blocks, 1], block, arguments)
    }
}
