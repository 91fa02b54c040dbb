//! Runs a cell program on a vector interpreter.
//!
//! Each instruction goes over all lanes of a strip, in registers that stay in the L1 cache. That
//! spreads the cost of choosing it over hundreds of elements, so no compiler is needed. Where the
//! processor allows, runs of cheap instructions are fused. Time is taken a tile of steps at once.

mod assembler;
mod backward;
mod code;
mod floats;
mod forward;
mod fused;
mod integers;
mod machine;
mod prefetcher;
mod register;
mod schedule;
mod sink;
mod source;
mod tape;
mod tile;
mod totals;

pub use backward::scan_backward;
pub use forward::scan_forward;

use jax_ext_core::Frame;

use crate::Threads;
use crate::strip::is_time_major;
use crate::strips::Strips;

/// A row with this many channels repays a step's overhead, and can be worked on where it lies.
const WIDE: usize = 128;

fn strips_of(frame: &Frame, threads: &dyn Threads) -> Option<Strips> {
    let joins_rows = frame.channels() < WIDE || is_time_major(frame);
    Strips::new(frame, register::LANES, joins_rows, 1, threads.count())
}
