//! Potentials that have every pair of options.

use jax_ext_core::potential::{Backward, Forward, MAX_COMPONENTS, Options};

use super::arrays::Arrays;
use super::{DTYPES, cover_pairs};
use crate::device::H100;
use crate::{Launch, plan_potential_backward, plan_potential_forward};

/// The middle one takes all the shared memory that components may have.
const COMPONENTS: [usize; 3] = [1, 160, MAX_COMPONENTS];
/// Of `x` and of its mixtures: channels first and last, both large, and a small mixed one.
const SHAPES: [[[usize; 4]; 2]; 3] = [
    [[1, 1, 48, 1 << 16], [1, 1, 48, 1]],
    [[1, 1, 1 << 16, 48], [1, 1, 1, 48]],
    [[2, 3, 2, 1024], [2, 1, 2, 1]],
];

pub fn launches() -> Vec<Launch> {
    cover_pairs(&[DTYPES.len(), COMPONENTS.len(), SHAPES.len(), 2, 2], plan)
}

fn plan(choice: &[usize]) -> Option<Vec<Launch>> {
    let ((data, state), components) = (DTYPES[choice[0]], COMPONENTS[choice[1]]);
    let ([x, mixtures], shares_sigma, backward) =
        (SHAPES[choice[2]], choice[3] == 1, choice[4] == 1);
    let (x, each) = ([&x[..], &[1]].concat(), |count| [&mixtures[..], &[count]].concat());
    let operands = Arrays::default()
        .with("x", data, &x)
        .with("weight", state, &each(components))
        .with("mu", state, &each(components))
        .with("sigma", state, &each(if shares_sigma { 1 } else { components }));
    let results = Arrays::default().with_scratch(state);
    let options = Options { state_dtype: state.name() };
    if backward {
        let results = results.with("d_x", data, &x).with("d_mu", state, &each(components));
        let call = Backward::new(options, operands.named(), results.named()).ok()?;
        return plan_potential_backward(&call, H100).ok();
    }
    let results = results.with("f", data, &x).with("f_prime", data, &x);
    let call = Forward::new(options, operands.named(), results.named()).ok()?;
    plan_potential_forward(&call, H100).ok()
}
