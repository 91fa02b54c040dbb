//! Chooses an engine and a tile's shape. A pure function of the call's shape and the device.

use crate::Device;

pub const WARP_SIZE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    Backward,
}

/// What the choice depends on.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub pass: Pass,
    /// Whether the steps can run parallel in time.
    pub composes: bool,
    pub rows: usize,
    pub steps: usize,
    pub channels: usize,
    pub data_bytes: usize,
    pub state_bytes: usize,
    /// The most channels that one aligned access can cover.
    pub widest_access: usize,
    /// Whether a mask or flags take up registers too.
    pub has_extras: bool,
}

/// The compile-time shape of a block's work. See `kernels/scan/config.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub parallel: bool,
    pub width: usize,
    pub steps: usize,
    pub max_warps: usize,
    pub min_blocks: usize,
    pub prefetch: bool,
}

impl Tiling {
    /// The tiling, and the number of warps in a block.
    pub fn choose(work: Workload, device: Device) -> (Self, usize) {
        #[cfg(feature = "tuning")]
        if let Some(choice) = Self::from_environment() {
            return choice;
        }
        let steps = if work.has_extras || work.state_bytes == 8 { 8 } else { 16 };
        let many = work.rows * work.channels >= device.multiprocessors * 1024;
        let width = if many { 8 / work.data_bytes } else { 4 / work.data_bytes }
            .clamp(1, work.widest_access.min(16 / work.state_bytes));
        let parallel = work.composes && !many;
        let max_warps = if many {
            1
        } else if parallel {
            16
        } else {
            4
        };
        let _ = work.pass;
        (
            Self { parallel, width, steps, max_warps, min_blocks: 1, prefetch: false },
            work.steps.div_ceil(steps).clamp(1, max_warps),
        )
    }

    #[cfg(feature = "tuning")]
    fn from_environment() -> Option<(Self, usize)> {
        let text = std::env::var("JAX_EXT_TILING").ok()?;
        let numbers: Vec<usize> = text.split(',').map(|n| n.parse().expect("a number")).collect();
        let [parallel, width, steps, warps, max_warps, min_blocks, prefetch] = numbers[..] else {
            panic!("7 numbers")
        };
        Some((
            Self {
                parallel: parallel != 0,
                width,
                steps,
                max_warps,
                min_blocks,
                prefetch: prefetch != 0,
            },
            warps,
        ))
    }
}
