//! Checked descriptions of the calls that the back ends run.
//!
//! Anyone can call an FFI target, so every shape and dtype is checked here, once for all back
//! ends. The descriptions are generic over how a back end refers to memory.

#![forbid(unsafe_code)]

mod array;
pub mod conv;
mod dtype;
mod frame;
mod packing;
pub mod potential;
pub mod scan;
pub mod selective;
mod tables;
pub mod v1;

pub use array::{Array, Named};
pub use dtype::DType;
pub use frame::{Frame, FrameOptions, StepFlag};
pub use packing::{Packed, Slot};
pub use tables::Tables;

/// What is wrong with a call.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCall(pub String);

macro_rules! invalid {
    ($($message:tt)+) => { $crate::InvalidCall(format!($($message)+)) };
}
use invalid;
