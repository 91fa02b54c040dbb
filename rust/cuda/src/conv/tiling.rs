//! Chooses what a thread holds in registers. `benchmarks/tune.py` times the alternatives.

use super::variant::Variant;
use crate::Pass;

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
        let words = variant.state.size() / 4;
        let most_taps = if variant.recomputes() { variant.taps } else { 32 / words };
        let bands = variant.taps.div_ceil(most_taps);
        let taps = variant.taps.div_ceil(bands);
        let widest = widest_access.min(8 / variant.data.size()).min(4 / words);
        let width = 1 << (16 / (taps * words)).clamp(1, widest).ilog2();
        let min_blocks = if variant.pass == Pass::Backward && taps * words > 22 { 1 } else { 2 };
        Self { bands, width, steps: 8 / words, max_threads: 256, min_blocks }
    }
}
