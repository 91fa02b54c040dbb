//! The steps that the machine takes at once.

use std::ops::Range;

/// For a pass that saves no states, and so has no interval to keep to. More would not stay in L1.
pub const USUAL_STEPS: usize = 8;
/// The longest tile. Parameter gradients move to `f64` totals this often, whatever the tile, so
/// that their error does not grow with T.
pub const MOST_STEPS: usize = 64;

/// An order in which to take some of a tile's steps.
#[derive(Clone, Copy)]
pub struct Turns {
    first: usize,
    pub count: usize,
    /// From one to the next: 1 or -1.
    pub direction: isize,
}

impl Turns {
    pub fn forward(count: usize) -> Self {
        Self { first: 0, count, direction: 1 }
    }

    pub fn backward(count: usize) -> Self {
        Self { first: count - 1, count, direction: -1 }
    }

    pub fn over(steps: Range<usize>) -> Self {
        Self { first: steps.start, ..Self::forward(steps.len()) }
    }

    pub fn only(step: usize) -> Self {
        Self::over(step..step + 1)
    }

    pub fn steps(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |turn| self.step(turn))
    }

    pub fn step(self, turn: usize) -> usize {
        self.first.wrapping_add_signed(turn as isize * self.direction)
    }

    /// The step after the latest.
    pub fn end(self) -> usize {
        self.first.max(self.step(self.count - 1)) + 1
    }
}

/// Cuts a row into tiles. The last may be shorter.
pub fn tiles(steps: usize, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..steps).step_by(size).map(move |first| first..steps.min(first + size))
}
