//! Selective scans that have every pair of options.

use jax_ext_core::selective::{Backward, Forward, MAX_STATES, Options, interval};

use super::arrays::{Arrays, frame};
use super::{DTYPES, cover_pairs};
use crate::device::H100;
use crate::{Launch, plan_selective_backward, plan_selective_forward};

/// With idle warps, with one round, and with ragged and whole further ones.
const STATES: [usize; 4] = [1, 16, 21, MAX_STATES];

pub fn launches() -> Vec<Launch> {
    cover_pairs(&[DTYPES.len(), STATES.len(), 2, 2, 2, 2], plan)
}

fn plan(choice: &[usize]) -> Option<Vec<Launch>> {
    let ((data, state), states) = (DTYPES[choice[0]], STATES[choice[1]]);
    let [backward, is_gated, is_long] = [2, 3, 4].map(|at| choice[at] == 1);
    let (steps, channels) = (if is_long { 1024 } else { 40 }, 64);
    let (each_step, shared) = ([2, steps, channels], [2, steps, states]);
    let saved = [2, (steps - 1) / interval(state.size()) * states, channels];
    let operands = Arrays::default()
        .with("x", data, &each_step)
        .with("delta", data, &each_step)
        .with_if(is_gated, "z", data, &each_step)
        .with_flags(2 * choice[5], &[2, steps, 1])
        .with("a", state, &[1, states, channels])
        .with("b", state, &shared)
        .with("c", state, &shared);
    let results = Arrays::default().with_scratch(state);
    let options = Options { frame: frame(state, 1), softplus: is_gated };
    if backward {
        let operands = operands.with("saved", state, &saved);
        let call = Backward::new(options, operands.named(), results.named());
        return plan_selective_backward(&call.expect("the sample is valid"), H100).ok();
    }
    let call = Forward::new(options, operands.named(), results.named());
    plan_selective_forward(&call.expect("the sample is valid"), H100).ok()
}
