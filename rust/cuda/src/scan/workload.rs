//! What a tiling has to fit: a pass's sizes, and the registers that its operands take.

use std::ops::RangeInclusive;

use jax_ext_core::{Array, Frame};

use crate::{Address, Pass, WARP_SIZE};

#[derive(Clone, Debug)]
pub struct Workload {
    pub pass: Pass,
    /// How many numbers describe a run of steps, if the steps can run parallel in time.
    pub map_size: Option<usize>,
    /// How many numbers a step hands to the next.
    pub carry_size: usize,
    /// The steps that a slice may have. Both ends are powers of two.
    pub slice_steps: RangeInclusive<usize>,
    /// Whether even its shortest slice needs more than 128 registers.
    pub is_heavy: bool,
    pub is_gated: bool,
    /// Rows times channels.
    pub sequences: usize,
    pub steps: usize,
    /// The elements from one step of the output to the next.
    pub step_stride: usize,
    pub data_bytes: usize,
    pub state_bytes: usize,
    /// The most channels that one aligned access can cover.
    pub widest_access: usize,
    /// The element size of each array that is read at every step and channel.
    pub channel_loads: Vec<usize>,
    /// The element size of each array that is read once a step, for all channels.
    pub step_loads: Vec<usize>,
    pub param_gradients: usize,
    /// The number of rows if they all add to the same parameter gradients, or else 1.
    pub summed_rows: usize,
    /// The size of the scratch, in states.
    pub scratch_values: usize,
}

impl Workload {
    /// The same work, with a call's layout, parameter gradients and scratch.
    pub fn of_call(
        self,
        frame: &Frame,
        d_params: &[Option<Array<Address>>],
        scratch: &Array<Address>,
    ) -> Self {
        let mut wanted = d_params.iter().flatten().peekable();
        let sums_all_rows = wanted.peek().is_some_and(|d_param| d_param.size() == frame.channels());
        Self {
            step_stride: frame.shape[frame.time_axis + 1..].iter().product(),
            param_gradients: wanted.count(),
            summed_rows: if sums_all_rows { frame.rows().max(1) } else { 1 },
            scratch_values: scratch.size(),
            ..self
        }
    }

    /// The warps that it takes to cover one step, if each thread takes `width` channels.
    pub fn warps_across(&self, width: usize) -> usize {
        (self.sequences / width).div_ceil(WARP_SIZE).max(1)
    }

    /// The widest access, of one channel or up to 8 bytes of data, that still leaves this many warps.
    pub fn width_for(&self, warps: usize) -> usize {
        let mut width = self.widest_access.min(8 / self.data_bytes).min(16 / self.state_bytes);
        while width > 1 && self.warps_across(width) < warps {
            width /= 2;
        }
        width.max(1)
    }

    /// The registers that one step's operands take.
    pub fn step_registers(&self, width: usize) -> usize {
        let loads = self.channel_loads.iter().map(|bytes| bytes * width);
        loads.chain(self.step_loads.iter().copied()).map(|bytes| bytes.div_ceil(4)).sum()
    }

    /// The longest slice, a power of two from 2 to 32 steps, whose operands fit these registers.
    pub fn steps_within(&self, registers: usize, width: usize) -> usize {
        // Gates in double precision leave less room for operands.
        let room = if self.is_gated && self.state_bytes > 4 { registers / 2 } else { registers };
        1 << (room / self.step_registers(width).max(1)).clamp(2, 32).ilog2()
    }
}
