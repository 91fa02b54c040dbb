//! The strips' shares in the gradients that are sums. They are added in the strips' order, whichever
//! threads made them.

use jax_ext_core::Array;
use jax_ext_core::selective::{BLOCK_CHANNELS, Selective};

use crate::elements::{add_to, narrow};
use crate::memory::row_offset;
use crate::real::Real;
use crate::simd::vectorised;

/// One strip's part of the scratch.
pub struct Shares<'a, S> {
    /// Of `b` and `c`: by step in the order of consumption, then by state.
    pub of_steps: [&'a mut [S]; 2],
    /// Of `a`, `d` and `delta_bias`: by state if there are any, then by channel.
    pub of_params: [&'a mut [S]; 3],
}

/// In the order of the strips.
pub fn each_share<'a, S: Real>(
    scan: &Selective<&[u8]>,
    mut scratch: &'a mut [S],
) -> impl Iterator<Item = Shares<'a, S>> + Send + use<'a, S> {
    let (frame, states, blocks) = (&scan.frame, scan.states(), scan.channel_blocks());
    let (steps, channels) = (frame.steps(), frame.channels());
    (0..frame.rows() * blocks).map(move |strip| {
        let width = BLOCK_CHANNELS.min(channels - strip % blocks * BLOCK_CHANNELS);
        let mut take = |size| scratch.split_off_mut(..size).expect("the call was checked");
        let of_steps = [steps * states; 2].map(&mut take);
        Shares { of_steps, of_params: [states * width, width, width].map(take) }
    })
}

pub fn sum_over_channels<S: Real>(
    scan: &Selective<&[u8]>,
    scratch: &mut [S],
    which: usize,
    gradient: Array<&mut [u8]>,
) {
    if gradient.size() == 0 {
        return;
    }
    let (frame, states) = (&scan.frame, scan.states());
    let (mut shares, step_stride) = (each_share(scan, scratch), gradient.stride(frame.time_axis));
    let mut totals = vec![0.0; frame.steps() * states];
    for row in 0..frame.rows() {
        totals.fill(0.0);
        for share in shares.by_ref().take(scan.channel_blocks()) {
            vectorised(
                #[inline(always)]
                |_| add_to(&mut totals, share.of_steps[which]),
            );
        }
        let start = row_offset(frame, &gradient, row);
        for (turn, sums) in totals.chunks_exact(states).enumerate() {
            let step = if frame.reverse { frame.steps() - 1 - turn } else { turn };
            narrow(gradient.dtype, sums, &mut gradient.memory[start + step * step_stride..]);
        }
    }
}

pub fn sum_over_rows<S: Real>(
    scan: &Selective<&[u8]>,
    scratch: &mut [S],
    which: usize,
    gradient: Array<&mut [u8]>,
) {
    let (frame, blocks, size) = (&scan.frame, scan.channel_blocks(), size_of::<S>());
    let (slots, stride) =
        (gradient.shape[frame.time_axis], gradient.stride(frame.time_axis) / size);
    let mut totals = vec![0.0; gradient.size()];
    for (strip, share) in each_share(scan, scratch).enumerate() {
        let terms = &*share.of_params[which];
        let start = row_offset(frame, &gradient, strip / blocks) / size;
        for (slot, terms) in terms.chunks_exact(terms.len() / slots).enumerate() {
            add_to(&mut totals[start + strip % blocks * BLOCK_CHANNELS + slot * stride..], terms);
        }
    }
    narrow(gradient.dtype, &totals, gradient.memory);
}
