//! The order in which a tile's values are taken, and the prefetches on the way.

use std::ops::Range;

use jax_ext_core::Frame;

use crate::prefetch::{CACHE_LINE, Track};
use crate::simd::{Isa, vectorised};

/// How many elements ahead to prefetch. They take about as long to work through as a cache miss.
const LEAD: usize = 256;

/// Where a group of neighbouring lanes starts.
#[derive(Clone, Copy)]
pub struct Place {
    pub in_strip: usize,
    pub in_tile: usize,
}

/// A tile's work, which is done one group at a time.
pub trait Groups<S, C> {
    /// Does `N` lanes of one step, with the cell `C`.
    fn run_group<const N: usize>(&mut self, place: Place, isa: Isa);
}

/// The order in which a pass takes steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A way across each tile of a strip.
pub struct Route {
    steps: usize,
    lanes: usize,
    /// Lanes go the way that steps go through memory. Hardware prefetchers lose a zigzag.
    descending: bool,
    /// The distance to the step to prefetch.
    lead: isize,
    tracks: Vec<Track>,
}

impl Route {
    pub fn new(frame: &Frame, direction: Direction) -> Self {
        let descending = frame.steps() > 1 && frame.reverse != (direction == Direction::Backward);
        let lead = if direction == Direction::Forward { 1 } else { -1 };
        Self { steps: frame.steps(), lanes: 0, descending, lead, tracks: Vec::new() }
    }

    /// Moves to another strip, with a track for each array that its steps touch.
    pub fn start_strip(&mut self, lanes: usize, tracks: impl Iterator<Item = Track>) {
        self.lanes = lanes;
        self.lead = self.lead.signum() * LEAD.div_ceil(lanes) as isize;
        self.tracks.clear();
        if self.lead.unsigned_abs() < self.steps {
            self.tracks.extend(tracks);
        }
    }

    /// Does all of a tile's `work`, a cache line of `S` at a time.
    #[inline(always)]
    pub fn cross<S, C>(&self, steps: Range<usize>, work: &mut impl Groups<S, C>) {
        vectorised(
            #[inline(always)]
            |isa| match const { CACHE_LINE / size_of::<S>() } {
                16 => self.cross_by::<S, C, 16>(steps, work, isa),
                8 => self.cross_by::<S, C, 8>(steps, work, isa),
                _ => self.cross_by::<S, C, 4>(steps, work, isa),
            },
        );
    }

    #[inline(always)]
    fn cross_by<S, C, const N: usize>(
        &self,
        steps: Range<usize>,
        work: &mut impl Groups<S, C>,
        isa: Isa,
    ) {
        for taken in 0..steps.len() {
            let slot = if self.descending { steps.len() - 1 - taken } else { taken };
            let step = if self.lead < 0 { steps.end - 1 - taken } else { steps.start + taken };
            let mut left = self.lanes;
            while let Some(place) = self.take(N, slot, &mut left) {
                // A few at a time: a whole step's prefetches would stall the arithmetic behind them.
                for track in &self.tracks {
                    track.prefetch(step as isize + self.lead, place.in_strip);
                }
                work.run_group::<N>(place, isa);
            }
            while let Some(place) = self.take(4, slot, &mut left) {
                work.run_group::<4>(place, isa);
            }
            while let Some(place) = self.take(1, slot, &mut left) {
                work.run_group::<1>(place, isa);
            }
        }
    }

    /// The next `count` lanes of the step in a tile's `slot`, if so many are left.
    #[inline(always)]
    fn take(&self, count: usize, slot: usize, left: &mut usize) -> Option<Place> {
        *left = left.checked_sub(count)?;
        let in_strip = if self.descending { *left } else { self.lanes - *left - count };
        Some(Place { in_strip, in_tile: slot * self.lanes + in_strip })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl<S> Groups<S, ()> for Vec<Range<usize>> {
        fn run_group<const N: usize>(&mut self, place: Place, _: Isa) {
            self.push(place.in_tile..place.in_tile + N);
        }
    }

    fn order<S>(lanes: usize, descending: bool) -> Vec<usize> {
        let wild = Track { origin: 0, step_stride: isize::MAX, lane_stride: 4 };
        let mut groups = Vec::new();
        Route { steps: 8, lanes, descending, lead: -1, tracks: vec![wild] }
            .cross::<S, ()>(5..8, &mut groups);
        if descending {
            groups.reverse();
        }
        groups.into_iter().flatten().collect()
    }

    #[test]
    fn every_value_is_taken_once_and_in_order() {
        for (lanes, descending) in (1..70).flat_map(|lanes| [(lanes, false), (lanes, true)]) {
            for order in [order::<f32>, order::<f64>, order::<[f64; 2]>] {
                assert_eq!(order(lanes, descending), Vec::from_iter(0..3 * lanes));
            }
        }
    }
}
