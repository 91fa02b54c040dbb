//! Mamba's selective scan.
//!
//! A strip is one block of a row's channels, which fills the lanes. It goes a slice of steps at a time,
//! and through each slice one state at a time. So a state stays in registers, and the rest in the L1 cache.

mod backward;
mod forward;
mod lanes;
mod shares;
mod slice;

use jax_ext_core::DType;
use jax_ext_core::selective::{BLOCK_CHANNELS, Backward, Forward, Selective};

use crate::Threads;
use crate::strips::Strips;

/// Rows of at most so many channels get only so many lanes.
const NARROW: usize = 8;

/// Runs a selective scan.
pub fn selective_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match (call.scan.frame.state_dtype, call.scan.frame.channels()) {
        (DType::F64, _) => forward::run::<f64, BLOCK_CHANNELS>(call, threads),
        (_, ..=NARROW) => forward::run::<f32, NARROW>(call, threads),
        _ => forward::run::<f32, BLOCK_CHANNELS>(call, threads),
    }
}

/// Runs a selective scan's backward pass.
pub fn selective_backward(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match (call.scan.frame.state_dtype, call.scan.frame.channels()) {
        (DType::F64, _) => backward::run::<f64, BLOCK_CHANNELS>(call, threads),
        (_, ..=NARROW) => backward::run::<f32, NARROW>(call, threads),
        _ => backward::run::<f32, BLOCK_CHANNELS>(call, threads),
    }
}

fn strips_of(scan: &Selective<&[u8]>, threads: &dyn Threads) -> Option<Strips> {
    Strips::new(&scan.frame, BLOCK_CHANNELS, false, scan.states(), threads.count())
}
