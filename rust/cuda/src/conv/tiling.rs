//! Chooses what a thread holds in registers. `benchmarks/tune.py` times the alternatives.

use super::variant::Variant;
use crate::{Pass, WARP_SIZE};

const REGISTER_FILE: usize = 1 << 16;
/// The registers that one column's band of the filter may take.
const BAND_WORDS: usize = 64;
/// The registers up to which windows may grow by taking in neighbouring channels.
const WINDOW_WORDS: usize = 120;
/// Addresses, bounds and sums.
const OTHER_REGISTERS: usize = 45;

/// The compile-time shape of a block's work. See `kernels/conv/config.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub bands: usize,
    pub width: usize,
    pub steps: usize,
    pub max_threads: usize,
    /// The blocks that a multiprocessor should hold at once, which caps their registers.
    pub min_blocks: usize,
}

impl Tiling {
    /// `widest_access` is the most channels that one aligned access can cover.
    pub fn choose(variant: &Variant, widest_access: usize) -> Self {
        #[cfg(feature = "tuning")]
        if let Some([bands, width, steps, max_threads, min_blocks, ..]) = crate::forced_plan::<8>()
        {
            return Self { bands, width, steps, max_threads, min_blocks };
        }
        let backward = variant.pass == Pass::Backward;
        let state_words = variant.state.size() / 4;
        // The filter, its gradient, and a window each for the cotangent and for x.
        let windows = 2 + usize::from(backward) + usize::from(variant.recomputes());

        // Bands cost a trip through shared memory, so there are as few as registers allow.
        let most_taps = if variant.recomputes() { variant.taps } else { BAND_WORDS / state_words };
        let bands = variant.taps.div_ceil(most_taps).next_power_of_two();
        let column_words = variant.taps.div_ceil(bands) * state_words;
        let widest = widest_access.min(8 / variant.data.size()).min(4 / state_words);
        let width = 1 << (WINDOW_WORDS / (windows.max(3) * column_words)).clamp(1, widest).ilog2();
        let window_words = windows * column_words * width;

        // Long slices keep more loads in flight, and shift a long window less often.
        let slice_words = match (backward, column_words) {
            (true, 33..) => 8,
            (true, 9..) if variant.recomputes() => 8,
            // A boundary slows its whole slice, which shows where arithmetic is the limit.
            (false, 33..) if variant.has_flags => 8,
            (false, 9..) => 32,
            _ => 16,
        };
        let step_words = (width * variant.data.size()).div_ceil(4);
        let steps = (slice_words / step_words.max(state_words)).max(4);

        // Each array has one slice in use and one on its way.
        let arrays = 1 + usize::from(backward) * (1 + usize::from(variant.has_slopes));
        let registers = window_words + 2 * arrays * steps * step_words + OTHER_REGISTERS;
        let max_threads = (bands * WARP_SIZE).clamp(128, 256);
        let min_blocks = (REGISTER_FILE / registers.clamp(128, 256) / max_threads).max(1);
        Self { bands, width, steps, max_threads, min_blocks }
    }
}
