//! Asks for a later tile's memory between a tile's instructions. All at once, the requests would
//! stall the arithmetic behind them.

use std::ops::Range;

use super::fused::Fused;
use super::sink::Sink;
use super::source::Source;
use super::tape::{Stage, Tape};
use super::tile::USUAL_STEPS;
use crate::prefetch::{CACHE_LINE, Track};

/// The lanes by which it leads beyond a tile. They take about as long to work through as a cache miss.
const LEAD: usize = 512;

/// The cache lines that it asks for at once, where a row has so many.
const BURST: usize = 4;

/// Hardware prefetchers keep track of about so many rows.
const FOLLOWED_BY_HARDWARE: usize = 24;

#[derive(Default)]
pub struct Prefetcher {
    /// The cache lines that a strip touches at each step.
    bursts: Vec<Burst>,
    /// Rows whose steps share cache lines. A tile of them has few, so all are asked for at once.
    narrow: Vec<Track>,
    lead: usize,
    /// What each pause in the arithmetic asks for.
    bursts_at_once: usize,
    /// The next to ask for.
    step: isize,
    burst: usize,
    steps_left: usize,
    direction: isize,
}

/// The track of some neighbouring lines, whose `lane_stride` leads from one to the next.
struct Burst {
    track: Track,
    is_full: bool,
}

impl Prefetcher {
    /// For a pass that runs these tapes on each tile, and takes tiles in a `direction` of 1 or -1.
    pub fn new(
        inputs: &[Source<'_>],
        outputs: &[Sink<'_>],
        steps: usize,
        lanes: usize,
        tapes: &[&Tape],
        direction: isize,
    ) -> Self {
        if steps <= 2 * USUAL_STEPS {
            return Self::default();
        }
        let rows =
            inputs.iter().flat_map(Source::tracks).chain(outputs.iter().flat_map(Sink::tracks));
        let (mut bursts, mut narrow) = (Vec::new(), Vec::new());
        for (track, bytes) in rows {
            if track.step_stride.unsigned_abs() < CACHE_LINE {
                narrow.extend((track.step_stride != 0).then_some(track));
                continue;
            }
            let lines = bytes.div_ceil(CACHE_LINE);
            // Lines go the way that steps go through memory. Hardware prefetchers lose a zigzag.
            let (first, lane_stride) = match direction * track.step_stride < 0 {
                true => (track.origin + (lines - 1) * CACHE_LINE, CACHE_LINE.wrapping_neg()),
                false => (track.origin, CACHE_LINE),
            };
            let in_full = lines / BURST * BURST;
            bursts.extend((0..in_full).step_by(BURST).chain(in_full..lines).map(|line| {
                let origin = first.wrapping_add(line.wrapping_mul(lane_stride));
                Burst { track: Track { origin, lane_stride, ..track }, is_full: line < in_full }
            }));
        }
        let stages = tapes.iter().flat_map(|tape| tape.early.iter().chain(&tape.chained));
        let pauses = stages.map(|x| if let Stage::Fused(_) = x { Fused::pauses(lanes) } else { 1 });
        let bursts_at_once = bursts.len().div_ceil(pauses.sum::<usize>().max(1));
        if narrow.len() <= FOLLOWED_BY_HARDWARE {
            narrow.clear();
        }
        let lead = LEAD.div_ceil(lanes);
        Self { bursts, narrow, lead, bursts_at_once, direction, ..Self::default() }
    }

    /// Turns to the steps that come after this tile.
    pub fn move_on(&mut self, tile: &Range<usize>) {
        let first = if self.direction > 0 { tile.start } else { tile.end - 1 };
        self.step = first as isize + self.direction * (self.lead + tile.len()) as isize;
        self.burst = 0;
        self.steps_left = if self.bursts.is_empty() { 0 } else { tile.len() };
        for track in &self.narrow {
            let turns = (0..tile.len()).step_by(CACHE_LINE / track.step_stride.unsigned_abs());
            turns.for_each(|turn| track.prefetch(self.step + self.direction * turn as isize, 0));
        }
    }

    #[inline(always)]
    pub fn pause(&mut self) {
        for _ in 0..self.bursts_at_once {
            if self.steps_left == 0 {
                return;
            }
            let Burst { track, is_full } = &self.bursts[self.burst];
            track.prefetch(self.step, 0);
            if *is_full {
                (1..BURST).for_each(|line| track.prefetch(self.step, line));
            }
            self.burst += 1;
            if self.burst == self.bursts.len() {
                (self.burst, self.steps_left) = (0, self.steps_left - 1);
                self.step += self.direction;
            }
        }
    }
}
