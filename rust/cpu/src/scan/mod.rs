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
mod lookups;
mod machine;
mod prefetcher;
mod register;
mod schedule;
mod sink;
mod source;
mod strided;
mod tape;
mod tile;
mod totals;

pub use backward::scan_backward;
pub use forward::scan_forward;

use jax_ext_core::Frame;

use crate::Threads;
use crate::strip::is_time_major;
use crate::strips::Strips;
use tile::{MOST_STEPS, USUAL_STEPS};

/// A row with this many channels repays a step's overhead, and can be worked on where it lies.
const WIDE: usize = 128;

/// The widest strip of long rows.
const LANES: usize = 256;

fn strips_of(frame: &Frame, threads: &dyn Threads) -> Option<Strips> {
    let (is_time_major, steps) = (is_time_major(frame), frame.steps().max(1));
    let widest = match () {
        // Setting a strip up takes as long as several steps.
        _ if steps <= USUAL_STEPS => LANES * (2 * USUAL_STEPS / steps).min(4),
        // Fewer lanes get longer tiles, which use whole cache lines of each row.
        _ if frame.channels() < strided::LEAST_ROW && !is_time_major => LANES / 4,
        _ => LANES,
    };
    Strips::new(frame, widest, frame.channels() < WIDE || is_time_major, 1, threads.count())
}

/// A multiple of `least`. Few lanes leave room in the cache for more, which spread a tile's overhead.
fn tile_steps(strips: Strips, least: usize) -> usize {
    (least * (LANES / strips.lanes().next_power_of_two())).clamp(least, MOST_STEPS)
}
