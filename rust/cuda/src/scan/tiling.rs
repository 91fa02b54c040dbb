//! How a pass is cut into blocks, warps and slices, and what follows from that for its launch.

use jax_ext_ir::{Cell, Direction};

use super::workload::{Workload, operand_registers};
use crate::program::bit;
use crate::{Device, Pass, WARP_SIZE};

/// The words before the first mailbox of `kernels/scan/board.cuh`.
const BOARD_HEADER: usize = 32;
/// Chunks of the overlapped engine are multiples of this, and so of every tile.
pub const CHUNK_STEPS: usize = 256;
/// A state that keeps 0.95 of itself at each step needs about 400 to lose its last bit.
const LONGEST_LEAD_IN: usize = 512;

/// The scratch with which a pass can split time, if it can: so many values for each row and
/// channel, in every so many steps. It writes `sums` gradients, and may take 5% of data that has
/// these bytes for each step and channel.
pub fn scratch_rate(cell: &Cell, sums: usize, data_bytes: usize) -> Option<(usize, usize)> {
    // Tiles of 64 or 128 steps leave some slack for the header.
    const USUAL: (usize, usize) = (6, 124);
    // A matrix takes more, or its tiles would be too long for a block.
    const LONGEST_TILE: usize = 256;
    let carried = cell.carried().len();
    if cell.composition.is_err() && cell.variation.direction == Direction::Forward {
        // With some slack for the last chunk, which may be short.
        return Some((2 * carried, CHUNK_STEPS / 8 * 7));
    }
    let needed = cell.map_size()? + carried + sums;
    let usual = (USUAL.0 * data_bytes / cell.real().bytes()).min(2 * needed);
    let needs_more = carried > 1 && needed * USUAL.1 > usual * LONGEST_TILE;
    Some(if needs_more { (needed, LONGEST_TILE) } else { (usual, USUAL.1) })
}

/// Mirrors `Engine` in `kernels/scan/tiling.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Each thread walks a whole column. With `max_warps` above 1, a block's warps stack rows.
    Solo,
    /// A block's warps take turns.
    Serial,
    /// A block's warps run at once, and the block takes its columns' tiles one after another.
    Parallel,
    /// Likewise, but every tile has a block of its own.
    Split,
    /// As the serial one, but a block of so many warps takes a chunk, and a second launch repairs.
    Overlapped { chunk_steps: usize, warps: usize },
}

impl Engine {
    fn name(self) -> &'static str {
        match self {
            Self::Solo => "Solo",
            Self::Serial => "Serial",
            Self::Parallel => "Parallel",
            Self::Split => "Split",
            Self::Overlapped { .. } => "Overlapped",
        }
    }

    /// Whether it composes steps into maps.
    pub fn composes(self) -> bool {
        matches!(self, Self::Parallel | Self::Split)
    }
}

/// The steps that a chunk of the overlapped engine walks before its own.
pub fn lead_in(chunk_steps: usize) -> usize {
    chunk_steps.min(LONGEST_LEAD_IN)
}

/// The compile-time shape of a block's work. See `kernels/scan/tiling.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub engine: Engine,
    pub width: usize,
    pub steps: usize,
    pub max_warps: usize,
    /// The warps that a multiprocessor should hold at once, which caps their registers.
    pub resident_warps: usize,
    pub folds: usize,
    pub warms: bool,
}

impl Tiling {
    /// The macros of `kernels/scan/tiling.cuh`.
    pub fn defines(&self, work: &Workload) -> [(&'static str, String); 11] {
        let spreads_bytes = work.shares_bytes(self.width) && self.steps * self.folds <= WARP_SIZE;
        [
            ("ENGINE", self.engine.name().into()),
            ("COMPOSES", bit(self.engine.composes())),
            ("WIDTH", self.width.to_string()),
            ("STEPS", self.steps.to_string()),
            ("MAX_WARPS", self.max_warps.to_string()),
            ("MIN_BLOCKS", self.resident_blocks().to_string()),
            ("FOLDS", self.folds.to_string()),
            ("BOARD_HEADER", BOARD_HEADER.to_string()),
            ("WARMS", bit(self.warms)),
            ("KEEPS", bit(self.keeps(work))),
            ("SPREADS_BYTES", bit(spreads_bytes)),
        ]
    }

    fn keeps(&self, work: &Workload) -> bool {
        let walks_twice = self.engine.composes() || work.pass == Pass::Backward;
        walks_twice && work.can_keep(self.width, self.steps, operand_registers(self.resident_warps))
    }

    pub fn threads_across(&self) -> usize {
        if self.engine == Engine::Solo && self.max_warps == 1 { 4 * WARP_SIZE } else { WARP_SIZE }
    }

    /// The warps along time or rows in a block: no more than have steps to take.
    pub fn warps(&self, work: &Workload) -> usize {
        match self.engine {
            Engine::Solo => work.summed_rows.clamp(1, self.max_warps),
            Engine::Split => self.max_warps,
            _ => work.steps.div_ceil(self.steps * self.folds).clamp(1, self.max_warps),
        }
    }

    /// The rows that have one share between them.
    pub fn stacked_rows(&self, work: &Workload) -> usize {
        if self.engine == Engine::Solo { self.warps(work) } else { 1 }
    }

    /// Those of a stack count once.
    pub fn columns(&self, work: &Workload) -> usize {
        let stacks = work.summed_rows.div_ceil(self.stacked_rows(work));
        work.sequences / work.summed_rows * stacks / self.width
    }

    fn tile_steps(&self, work: &Workload) -> usize {
        self.warps(work) / self.stacked_rows(work) * self.folds * self.steps
    }

    /// The blocks that a multiprocessor should hold at once.
    pub fn resident_blocks(&self) -> usize {
        self.resident_warps * WARP_SIZE / (self.threads_across() * self.max_warps)
    }

    /// The blocks that it takes to cover one step.
    pub fn column_blocks(&self, work: &Workload) -> usize {
        self.columns(work).div_ceil(self.threads_across() / self.folds)
    }

    /// The number of blocks among which a column's steps are split.
    pub fn split_tiles(&self, work: &Workload) -> usize {
        match self.engine {
            Engine::Split => work.steps.div_ceil(self.tile_steps(work)).max(1),
            Engine::Overlapped { chunk_steps, .. } => work.steps.div_ceil(chunk_steps).max(1),
            _ => 1,
        }
    }

    /// How far ahead a thread warms the cache: its own next slice, or that of a block soon to start.
    pub fn lead_steps(&self, work: &Workload, device: Device) -> usize {
        let resident = device.multiprocessors * self.resident_blocks();
        let running = resident / self.column_blocks(work).max(1);
        let tiles = if self.engine == Engine::Split { (running / 2).max(1) } else { 1 };
        tiles * self.tile_steps(work)
    }

    /// The size of the board, in states. Every tile but the last posts a map and a state. A chunk
    /// leaves its first and last states.
    pub fn board_values(&self, work: &Workload) -> usize {
        match (self.engine, work.map_size) {
            (Engine::Split, Some(map_size)) => {
                BOARD_HEADER
                    + (self.split_tiles(work) - 1) * (map_size + work.carry_size) * work.sequences
            }
            (Engine::Overlapped { .. }, _) => {
                2 * self.split_tiles(work) * work.carry_size * work.sequences
            }
            _ => 0,
        }
    }

    /// Whether the scratch has room for it, and every GPU has the shared memory.
    pub fn fits(&self, work: &Workload) -> bool {
        let shares = work.param_gradients * self.split_tiles(work) * work.sequences;
        self.board_values(work) + shares <= work.scratch_values
            && self.shared_bytes(work) < 47 << 10
    }

    /// For each thread and channel: a share and, if time is split, a start and two maps.
    fn shared_bytes(&self, work: &Workload) -> usize {
        let maps = work.map_size.filter(|_| self.engine == Engine::Split);
        let values = 1 + maps.map_or(0, |size| work.carry_size + 2 * size);
        values * work.state_bytes * self.width * self.max_warps * WARP_SIZE
    }
}
