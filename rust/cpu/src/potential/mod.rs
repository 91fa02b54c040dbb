//! The Gaussian-mixture potential.
//!
//! SIMD lanes run across a batch of one mixture's positions, and components go by serially.
//! A long task reads most of its elements from a table instead.

mod backward;
mod batch;
mod forward;
mod mixture;
mod table;
mod tasks;

use jax_ext_core::DType;
use jax_ext_core::potential::{Backward, Forward};

use crate::Threads;

const LANES: usize = 64;

/// Evaluates the potential and its derivative.
pub fn potential_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match call.mixtures.weight.dtype {
        DType::F64 => forward::run::<f64>(call, threads),
        _ => forward::run::<f32>(call, threads),
    }
}

/// Runs the potential's backward pass.
pub fn potential_backward(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    match call.mixtures.weight.dtype {
        DType::F64 => backward::run::<f64>(call, threads),
        _ => backward::run::<f32>(call, threads),
    }
}
