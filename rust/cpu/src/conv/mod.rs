//! Depthwise convolutions.
//!
//! A strip is walked one segment at a time, with a window of the steps behind it. The carry counts
//! as W - 1 more steps just before its segment.

mod backward;
mod forward;
mod operands;
mod totals;
mod window;

use jax_ext_core::conv::{Backward, Filter, Forward};
use jax_ext_core::{Array, DType};

use crate::Threads;
use crate::memory::MAX_LANES;
use crate::real::Real;
use crate::simd::Isa;
use crate::strip::{is_time_major, rows_share};
use crate::strips::Strips;
use crate::tables::Shared;

/// The lanes in a window's block, and fewer for calls that would leave most of those empty.
const BLOCK: usize = 64;
const SMALL_BLOCK: usize = 8;
/// How many steps ahead to prefetch.
const LEAD: isize = 2;

/// Runs a convolution.
pub fn conv_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match call.filter.frame.state_dtype {
        DType::F64 => forward::run::<f64, BLOCK>(call, threads),
        _ if is_narrow(&call.filter, call.tables.as_ref().map(|x| &x.entries)) => {
            forward::run::<f32, SMALL_BLOCK>(call, threads)
        }
        _ => forward::run::<f32, BLOCK>(call, threads),
    }
}

/// Runs a convolution's backward pass.
pub fn conv_backward(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match call.filter.frame.state_dtype {
        DType::F64 => backward::run::<f64, BLOCK>(call, threads),
        _ if is_narrow(&call.filter, call.tables.as_ref().map(|x| &x.entries)) => {
            backward::run::<f32, SMALL_BLOCK>(call, threads)
        }
        _ => backward::run::<f32, BLOCK>(call, threads),
    }
}

/// Whether rows have the same segments, and either lie side by side or are too narrow for a block.
fn joins_rows(filter: &Filter<&[u8]>, entries: Option<&Array<&[u8]>>) -> bool {
    let frame = &filter.frame;
    let own = [filter.flags.as_ref(), filter.first_step.as_ref(), entries];
    let are_alike = own.into_iter().flatten().all(|array| rows_share(frame, array));
    are_alike && (is_time_major(frame) || frame.channels() < BLOCK)
}

fn is_narrow(filter: &Filter<&[u8]>, entries: Option<&Array<&[u8]>>) -> bool {
    let rows = if joins_rows(filter, entries) { filter.frame.rows() } else { 1 };
    rows * filter.frame.channels() <= SMALL_BLOCK
}

/// Strips narrow enough for the filter, its gradient and a window to stay in the L1 cache.
fn strips_of(
    filter: &Filter<&[u8]>,
    tables: Option<&Shared<'_>>,
    threads: &dyn Threads,
) -> Option<Strips> {
    const BYTES_PER_WINDOW: usize = 10 << 10;
    let blocks = BYTES_PER_WINDOW / (filter.taps() * BLOCK * filter.frame.state_dtype.size());
    let widest = (blocks * BLOCK).clamp(BLOCK, MAX_LANES);
    Strips::new(
        &filter.frame,
        widest,
        joins_rows(filter, tables.map(|x| &x.entries)),
        1,
        threads.count(),
    )
}

#[inline(always)]
fn silu_slope<S: Real>(z: S, isa: Isa) -> S {
    let gate = z.lane_sigmoid(isa);
    gate * (S::one() + z * (S::one() - gate))
}
