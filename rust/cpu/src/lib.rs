//! The CPU kernels.
//!
//! In sequences, time runs serially, SIMD lanes run across channels and sometimes rows, and threads
//! take rows or blocks of channels. No result depends on the number of threads or on
//! the width of vectors. Only processors without FMA round differently.

#![deny(unsafe_code)]

mod conv;
mod double;
mod elements;
mod exponential;
mod logarithm;
mod memory;
mod potential;
mod prefetch;
mod real;
mod scan;
mod selective;
mod shares;
mod simd;
mod strip;
mod strips;
mod tables;

pub use conv::{conv_backward, conv_forward};
pub use potential::{potential_backward, potential_forward};
pub use scan::{scan_backward, scan_forward};
pub use selective::{selective_backward, selective_forward};

/// Threads that a kernel may borrow.
pub trait Threads {
    /// How many threads can usefully work at once.
    fn count(&self) -> usize;

    /// Runs `work` on this thread and on up to `helpers` others, until all that began it are done.
    fn share(&self, helpers: usize, work: &(dyn Fn() + Sync));
}
