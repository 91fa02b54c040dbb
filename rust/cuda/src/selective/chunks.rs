//! Cuts rows into chunks of steps, where they are too few to fill the GPU.

use jax_ext_core::selective::Selective;

use crate::{Address, Device, Pass};

/// A shorter chunk would spend much of its time on the maps of those before it.
pub const LEAST_STEPS: usize = 64;
/// The channels of all rows and chunks that fill any GPU.
pub const MOST_LANES: usize = 1 << 15;

/// The blocks that a multiprocessor should hold at once, which caps their registers.
pub(super) fn resident_blocks(pass: Pass) -> usize {
    match pass {
        Pass::Forward => 4,
        Pass::Backward => 3,
    }
}

/// See `kernels/selective/chunks.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Chunks {
    pub count: usize,
    /// In each but the last.
    pub slices: usize,
}

impl Chunks {
    /// `room` is the scratch, in values, beyond what whole rows need.
    pub fn of(scan: &Selective<Address>, pass: Pass, room: usize, device: Device) -> Self {
        let (frame, states) = (&scan.frame, scan.states());
        // Summarising costs most of a forward pass, and little of a backward one.
        let (least, shares) = if pass == Pass::Forward { (3, 0) } else { (2, states + 2) };
        let values = frame.rows() * frame.channels() * (2 * states + shares);
        let blocks = frame.rows() * scan.channel_blocks();
        let most = (device.multiprocessors * resident_blocks(pass) / blocks.max(1))
            .min(frame.steps() / LEAST_STEPS)
            .min(room / values.max(1));
        let all = frame.steps().div_ceil(scan.interval()).max(1);
        let slices = if most < least { all } else { all.div_ceil(most) };
        Self { count: all.div_ceil(slices), slices }
    }

    /// The size of all their maps.
    pub fn map_values(self, scan: &Selective<Address>) -> usize {
        let lanes = scan.frame.rows() * scan.frame.channels();
        if self.count > 1 { 2 * scan.states() * lanes * self.count } else { 0 }
    }
}
