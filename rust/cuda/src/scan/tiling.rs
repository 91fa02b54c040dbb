//! Chooses an engine and a tile's shape. A pure function of the call's shape and the device.
//!
//! The aim is enough bytes in flight on every multiprocessor. `benchmarks/tune.py` times the
//! alternatives.

use crate::Device;

pub const WARP_SIZE: usize = 32;
/// The warps that a multiprocessor holds at 128 registers a thread, the most that kernels may use.
pub const RESIDENT_WARPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    Backward,
}

/// What the choice depends on.
#[derive(Clone, Debug)]
pub struct Workload {
    pub pass: Pass,
    /// Whether the steps can run parallel in time.
    pub composes: bool,
    /// Rows times channels.
    pub sequences: usize,
    pub steps: usize,
    pub data_bytes: usize,
    pub state_bytes: usize,
    /// The most channels that one aligned access can cover.
    pub widest_access: usize,
    /// The element size of each array that is read at every step and channel.
    pub channel_loads: Vec<usize>,
    /// The element size of each array that is read once a step, for all channels.
    pub step_loads: Vec<usize>,
}

impl Workload {
    pub fn column_blocks(&self, width: usize) -> usize {
        (self.sequences / width).div_ceil(WARP_SIZE)
    }

    /// The widest access, of at most 8 bytes of data, that still leaves this many blocks.
    fn width_for(&self, blocks: usize) -> usize {
        let mut width = self.widest_access.min(8 / self.data_bytes).min(16 / self.state_bytes);
        while width > 1 && self.column_blocks(width) < blocks {
            width /= 2;
        }
        width
    }

    fn registers_per_step(&self, width: usize) -> usize {
        let loads = self.channel_loads.iter().map(|bytes| bytes * width);
        loads.chain(self.step_loads.iter().copied()).map(|bytes| bytes.div_ceil(4)).sum()
    }

    /// The longest slice, of at most `limit` steps, whose operands fit in these registers.
    fn steps_within(&self, registers: usize, width: usize, limit: usize) -> usize {
        // Double-width arithmetic leaves less room for operands.
        let fitting = registers * 4 / self.state_bytes / self.registers_per_step(width);
        power_of_two_below(fitting.clamp(2, limit))
    }
}

fn power_of_two_below(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

/// The compile-time shape of a block's work. See `kernels/scan/config.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub parallel: bool,
    pub width: usize,
    pub steps: usize,
    pub max_warps: usize,
    pub prefetch: bool,
}

impl Tiling {
    /// Neither the number of steps nor the exact batch size changes it, so kernels are reused.
    pub fn choose(work: &Workload, device: Device) -> Self {
        #[cfg(feature = "tuning")]
        if let Some(tiling) = Self::from_environment() {
            return tiling;
        }
        let processors = device.multiprocessors;
        let width = work.width_for(processors);
        // How many warps each block can have, with all blocks resident at once.
        let room = processors * RESIDENT_WARPS / work.column_blocks(width).max(1);
        let serial = |width, steps, max_warps| Self {
            parallel: false,
            width,
            steps,
            max_warps,
            prefetch: false,
        };

        if room < 2 {
            // The columns alone fill the GPU.
            serial(width, work.steps_within(40, width, 8), 2)
        } else if !work.composes {
            // The chain of steps sets the pace, so each gets a thread of its own.
            let width = work.width_for(4 * processors);
            serial(width, work.steps_within(48, width, 32), 4)
        } else if room < 8 {
            serial(width, work.steps_within(48, width, 16), 4)
        } else {
            // A block that is alone on its multiprocessor has only itself to hide latency with.
            let alone = room >= RESIDENT_WARPS;
            let steps = work.steps_within(if alone { 64 } else { 48 }, width, 32);
            let spare = work.steps_within(32, width, 32) >= steps;
            let prefetch = work.pass == Pass::Forward && spare && (alone || work.data_bytes == 2);
            Self { parallel: true, width, steps, max_warps: if alone { 16 } else { 8 }, prefetch }
        }
    }

    /// The warps of a block: no more than there are slices.
    pub fn warps(&self, steps: usize) -> usize {
        steps.div_ceil(self.steps).clamp(1, self.max_warps)
    }

    #[cfg(feature = "tuning")]
    fn from_environment() -> Option<Self> {
        let text = std::env::var("JAX_EXT_TILING").ok()?;
        let numbers: Vec<usize> = text.split(',').map(|n| n.parse().expect("a number")).collect();
        let [parallel, width, steps, max_warps, prefetch] = numbers.try_into().expect("5 numbers");
        Some(Self { parallel: parallel != 0, width, steps, max_warps, prefetch: prefetch != 0 })
    }
}
