//! Convolutions that have every pair of options.

use jax_ext_core::DType::{I32, I64};
use jax_ext_core::conv::{Backward, Forward, MAX_TAPS, Options};

use super::arrays::{Arrays, frame};
use super::{DTYPES, cover_pairs};
use crate::device::H100;
use crate::{Launch, plan_conv_backward, plan_conv_forward};

/// Widths that lead to each kind of tiling.
const TAPS: [usize; 5] = [1, 4, 20, 65, MAX_TAPS];

pub fn launches() -> Vec<Launch> {
    cover_pairs(&[DTYPES.len(), TAPS.len(), 4, 3, 3, 2, 2], plan)
}

fn plan(choice: &[usize]) -> Option<Vec<Launch>> {
    let ((data, state), taps) = (DTYPES[choice[0]], TAPS[choice[1]]);
    let (gradients, has_slopes) = (choice[2], choice[3] == 2);
    let [has_flags, has_carry, unusual] = [4, 5, 6].map(|at| choice[at] > 0);
    let (outer, channels, position) = if unusual { (3, 511, I64) } else { (1, 512, I32) };
    let (each_step, filter) = ([outer, 2048, 2, channels], [1, taps, 1, channels]);
    let operands = Arrays::default()
        .with("x", data, &each_step)
        .with("w", state, &filter)
        .with_if(has_carry, "initial_carry", data, &[outer, taps - 1, 2, channels])
        .with_flags(choice[4], &[outer, 2048, 2, 1])
        .with_if(has_flags, "first_step", position, &[outer, 1, 2, 1]);
    let results = Arrays::default().with_scratch(state);
    let activation = if choice[3] == 0 { "identity" } else { "silu" };
    let options = Options { frame: frame(state, 1), activation, newest_first: false };
    let with_slopes = |arrays: Arrays| arrays.with_if(has_slopes, "slopes", data, &each_step);
    if gradients == 0 {
        let results = with_slopes(results).with("output", data, &each_step);
        let call = Forward::new(options, operands.named(), results.named()).ok()?;
        return plan_conv_forward(&call, H100).ok();
    }
    let operands = with_slopes(operands).with("d_output", data, &each_step);
    let results = results.with_if(gradients & 1 != 0, "d_x", data, &each_step);
    let results = results.with_if(gradients & 2 != 0, "d_w", state, &filter);
    plan_conv_backward(&Backward::new(options, operands.named(), results.named()).ok()?, H100).ok()
}
