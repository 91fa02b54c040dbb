//! The options of the potential's kernels, for [`crate::covering_programs`].

use jax_ext_core::potential::MAX_COMPONENTS;

use super::variant::{Variant, WARPS};
use crate::coverage::{DTYPES, cover_pairs};
use crate::{Pass, Program};

/// The middle one takes all the shared memory that a table may have.
const COMPONENTS: [usize; 3] = [1, 160, MAX_COMPONENTS];

pub fn covering_programs() -> Vec<Program> {
    cover_pairs(&[DTYPES.len(), COMPONENTS.len(), 2, 2, 2, 2], |choice| {
        let (data, state) = DTYPES[choice[0]];
        let [backward, shares_sigma, across, usual] = [2, 3, 4, 5].map(|i| choice[i] == 1);
        let variant = Variant {
            pass: if backward { Pass::Backward } else { Pass::Forward },
            data,
            state,
            components: COMPONENTS[choice[1]],
            shares_sigma,
            mixture_axes: if usual { 1 } else { 2 },
            position_axes: if usual { 1 } else { 3 },
        };
        Some(variant.program(variant.tiling(if across { WARPS } else { 1 }, usual)))
    })
}
