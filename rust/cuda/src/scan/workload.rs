//! What a tiling has to fit: a pass's sizes, and the registers that its operands take.

use std::ops::RangeInclusive;

use crate::{Pass, WARP_SIZE};

/// The registers that computing kept values takes from a slice.
const KEEPING_REGISTERS: usize = 8;

/// A thread's registers, less those for addresses and arithmetic, if a multiprocessor holds these warps.
pub fn operand_registers(resident_warps: usize) -> usize {
    ((64 << 10) / (resident_warps * WARP_SIZE)).saturating_sub(32)
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub pass: Pass,
    /// How many numbers describe a run of steps, if the steps can run parallel in time.
    pub map_size: Option<usize>,
    /// How many numbers a step hands to the next.
    pub carry_size: usize,
    /// The steps that a slice may have. Both ends are powers of two.
    pub slice_steps: RangeInclusive<usize>,
    /// Whether it is a backward pass that walks forward again from saved states.
    pub recomputes: bool,
    /// Whether a step has special functions, which take more time and registers than its operands.
    pub is_costly: bool,
    /// Whether some steps look up their segment's carry, on a path that is slow for a long slice.
    pub has_tables: bool,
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
    /// What a slice would hold in place of `channel_loads`, if keeping values would spare a walk work.
    pub kept_loads: Option<Vec<usize>>,
    /// Whether keeping them spares so much that narrower accesses should make room.
    pub must_keep: bool,
    /// The registers that each channel takes for the whole pass.
    pub held_registers: usize,
    pub channels: usize,
    pub param_gradients: usize,
    /// The number of rows if they all add to the same parameter gradients, or else 1.
    pub summed_rows: usize,
    /// The size of the scratch, in states.
    pub scratch_values: usize,
}

impl Workload {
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

    /// Narrows `width` until the shortest slice fits these registers, with what it must keep.
    pub fn narrowed(&self, mut width: usize, registers: usize, walks_twice: bool) -> usize {
        let can_keep = |width| self.can_keep(width, *self.slice_steps.start(), registers);
        let keeps = walks_twice && self.must_keep && can_keep(1);
        while width > 1 && (!self.fits(width, registers) || keeps && !can_keep(width)) {
            width /= 2;
        }
        width
    }

    /// Whether the shortest slice fits these registers.
    pub fn fits(&self, width: usize, registers: usize) -> bool {
        self.slice_steps.start() * self.step_registers(width) + width * self.held_registers
            <= registers
    }

    /// Whether it is a forward pass that reads float32 data and a bool for each element.
    pub fn is_masked_forward(&self) -> bool {
        self.pass == Pass::Forward && self.data_bytes == 4 && self.channel_loads.contains(&1)
    }

    /// What a slice holds for each step and channel.
    pub fn channel_bytes(&self) -> usize {
        self.channel_loads.iter().sum()
    }

    /// Whether bools or flags are read once a step, and a warp's lanes all read the same ones.
    pub fn shares_bytes(&self, width: usize) -> bool {
        self.step_loads.contains(&1) && self.channels.is_multiple_of(width * WARP_SIZE)
    }

    /// The registers that one step's operands take.
    pub fn step_registers(&self, width: usize) -> usize {
        self.registers_for(&self.channel_loads, width)
    }

    /// Whether a slice has the registers to keep values between its walks.
    pub fn can_keep(&self, width: usize, steps: usize, registers: usize) -> bool {
        self.kept_loads.as_ref().is_some_and(|loads| {
            let held = width * self.held_registers + KEEPING_REGISTERS;
            steps * self.registers_for(loads, width) + held <= registers
        })
    }

    fn registers_for(&self, channel_loads: &[usize], width: usize) -> usize {
        let own = self.step_loads.iter().filter(|&&bytes| bytes > 1 || !self.shares_bytes(width));
        let loads = channel_loads.iter().map(|bytes| bytes * width);
        loads.chain(own.copied()).map(|bytes| bytes.div_ceil(4)).sum()
    }

    /// The longest slice, a power of two from 2 to 32 steps, whose operands fit these registers.
    pub fn steps_within(&self, registers: usize, width: usize) -> usize {
        // Special functions in double precision leave less room for operands.
        let room = if self.is_costly && self.state_bytes > 4 { registers / 2 } else { registers };
        1 << (room / self.step_registers(width).max(1)).clamp(2, 32).ilog2()
    }
}
