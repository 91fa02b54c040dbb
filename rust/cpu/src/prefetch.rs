//! Asks for memory before it is needed.

use prefetch_index::prefetch_index;

pub const CACHE_LINE: usize = 64;

/// Where a strip of an array lies. It borrows nothing, since a prefetch neither reads nor faults.
#[derive(Clone, Copy)]
pub struct Track {
    /// The address of the first step's first lane.
    pub origin: usize,
    pub step_stride: isize,
    pub lane_stride: usize,
}

impl Track {
    /// Starts to load a whole step.
    #[inline(always)]
    pub fn prefetch_step(&self, step: isize, lanes: usize) {
        let bytes = Self { lane_stride: 1, ..*self };
        for byte in (0..lanes * self.lane_stride).step_by(CACHE_LINE) {
            bytes.prefetch(step, byte);
        }
    }

    /// Starts to load the cache line of one element. `step` may lie outside the array.
    #[inline(always)]
    pub fn prefetch(&self, step: isize, lane: usize) {
        let address = (self.origin.wrapping_add(lane.wrapping_mul(self.lane_stride)))
            .wrapping_add_signed(step.wrapping_mul(self.step_stride));
        // Any index is allowed, so an empty slice reaches any address.
        let nowhere: &[u8] = &[];
        prefetch_index(nowhere, address.wrapping_sub(nowhere.as_ptr().addr()));
    }
}
