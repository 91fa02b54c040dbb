//! The part of a call that one thread takes at a time.

use std::ops::Range;

use jax_ext_core::{Array, Frame};

/// Some neighbouring channels of one row, or all channels of some neighbouring rows, over all steps.
pub struct Strip {
    /// Its place in the order that strips are handed out: by row, then by channels.
    pub index: usize,
    /// They differ only along the [`row_axis`].
    pub rows: Range<usize>,
    pub channels: Range<usize>,
}

impl Strip {
    pub fn lanes(&self) -> usize {
        self.rows.len() * self.channels.len()
    }
}

/// The axis along which one row follows another, if there are several.
pub fn row_axis(frame: &Frame) -> Option<usize> {
    frame.batch_axes().rfind(|&axis| frame.shape[axis] > 1)
}

/// Whether neighbouring rows share their values of `array`.
pub fn rows_share<M>(frame: &Frame, array: &Array<M>) -> bool {
    row_axis(frame).is_none_or(|axis| array.shape[axis] == 1)
}

/// Whether a step's rows lie side by side in memory.
pub fn is_time_major(frame: &Frame) -> bool {
    row_axis(frame).is_some_and(|axis| axis > frame.time_axis)
}
