//! Migrates the scan targets of format version 1, which name a cell, to calls of frozen programs.

mod calls;
mod cells;
mod notation;

pub use calls::{Options, backward, forward};
