//! Chooses an engine and a tile's shape. A pure function of the call's shape and the device.
//!
//! The aim is enough bytes in flight on every multiprocessor. `benchmarks/tune.py` times the
//! alternatives.

use super::workload::{Pass, Workload};
use crate::Device;

/// The warps that a multiprocessor holds at 128 registers a thread, the most that kernels may use.
const RESIDENT_WARPS: usize = 16;
/// Mirrors `kBoardHeader` in `kernels/scan/board.cuh`.
const BOARD_HEADER: usize = 32;

/// Mirrors `Engine` in `kernels/scan/config.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// A block's warps take turns.
    Serial,
    /// A block's warps run at once, and the block takes its columns' tiles one after another.
    Parallel,
    /// Likewise, but every tile has a block of its own.
    Split,
}

/// The compile-time shape of a block's work. See `kernels/scan/config.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub engine: Engine,
    pub width: usize,
    pub steps: usize,
    pub max_warps: usize,
    /// The warps that a multiprocessor should hold at once, which caps their registers.
    pub resident_warps: usize,
    pub prefetch: bool,
    pub look_back: usize,
}

impl Tiling {
    /// Only a few tilings exist for each variant, so most new shapes reuse a compiled kernel.
    pub fn choose(work: &Workload, device: Device) -> Self {
        #[cfg(feature = "tuning")]
        if let Some(tiling) = Self::from_environment(work) {
            return tiling;
        }
        let processors = device.multiprocessors;
        let width = work.width_for(processors);
        // How many warps each block can have, with all blocks resident at once.
        let room = processors * RESIDENT_WARPS / work.column_blocks(width).max(1);

        if room < 2 {
            // The columns alone fill the GPU.
            Self::new(Engine::Serial, width, work.steps_within(40, width, 8), 2)
        } else if work.map_size.is_none() {
            // The chain of steps sets the pace, so each gets a thread of its own.
            let width = work.width_for(4 * processors);
            Self::new(Engine::Serial, width, work.steps_within(48, width, 32), 4)
        } else if room < 8 {
            Self::new(Engine::Serial, width, work.steps_within(48, width, 16), 4)
        } else if let Some(split) = Self::split(work).filter(|_| room >= 2 * RESIDENT_WARPS) {
            split
        } else {
            // A block that is alone on its multiprocessor has only itself to hide latency with.
            let alone = room >= RESIDENT_WARPS;
            let steps = work.steps_within(if alone { 64 } else { 48 }, width, 32);
            let spare = work.steps_within(32, width, 32) >= steps;
            let prefetch = work.pass == Pass::Forward && spare && (alone || work.data_bytes == 2);
            Self {
                prefetch,
                ..Self::new(Engine::Parallel, width, steps, if alone { 16 } else { 8 })
            }
        }
    }

    fn new(engine: Engine, width: usize, steps: usize, max_warps: usize) -> Self {
        Self {
            engine,
            width,
            steps,
            max_warps,
            resident_warps: RESIDENT_WARPS,
            prefetch: false,
            look_back: 2,
        }
    }

    /// A tiling that splits time across blocks, if rows are long enough and the scratch has room.
    fn split(work: &Workload) -> Option<Self> {
        let width = work.width_for(1).min((4 / work.data_bytes).max(1));
        let steps = work.steps_within(64, width, 32);
        let candidates = [8, 16].map(|warps| Self::new(Engine::Split, width, steps, warps));
        candidates.into_iter().find(|tiling| work.steps > 1024 && tiling.fits(work))
    }

    fn fits(&self, work: &Workload) -> bool {
        let shares = work.param_gradients * self.split_tiles(work) * work.sequences;
        self.board_values(work) + shares <= work.scratch_values
    }

    /// The number of blocks among which a column's steps are split.
    pub fn split_tiles(&self, work: &Workload) -> usize {
        match self.engine {
            Engine::Split => work.steps.div_ceil(self.steps * self.max_warps).max(1),
            _ => 1,
        }
    }

    /// The size of the board, in states. Every tile but the last posts a map and a state.
    pub fn board_values(&self, work: &Workload) -> usize {
        match (self.engine, work.map_size) {
            (Engine::Split, Some(map_size)) => {
                BOARD_HEADER + (self.split_tiles(work) - 1) * (map_size + 1) * work.sequences
            }
            _ => 0,
        }
    }

    /// The warps of a block: no more than there are slices.
    pub fn warps(&self, work: &Workload) -> usize {
        match self.engine {
            Engine::Split => self.max_warps,
            _ => work.steps.div_ceil(self.steps).clamp(1, self.max_warps),
        }
    }

    #[cfg(feature = "tuning")]
    fn from_environment(work: &Workload) -> Option<Self> {
        let text = std::env::var("JAX_EXT_TILING").ok()?;
        let numbers: Vec<usize> = text.split(',').map(|n| n.parse().expect("a number")).collect();
        let [engine, width, steps, max_warps, resident_warps, prefetch, look_back] =
            numbers.try_into().expect("a number for each field");
        let engine = [Engine::Serial, Engine::Parallel, Engine::Split][engine];
        let tiling = Self {
            engine,
            width,
            steps,
            max_warps,
            resident_warps,
            prefetch: prefetch != 0,
            look_back,
        };
        assert!(tiling.fits(work), "the scratch is too small for {tiling:?}");
        Some(tiling)
    }
}
