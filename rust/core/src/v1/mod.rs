//! The scan targets of format version 1, which name one of a fixed list of cells.

mod cell;
mod scan;

pub use cell::{Cell, Inputs, MaskKind, Signature, count_blocks};
pub use scan::{Backward, Forward, Options, Sweep};
