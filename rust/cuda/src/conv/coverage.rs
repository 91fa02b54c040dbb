//! The options of the convolution kernels, for [`crate::covering_programs`].

use jax_ext_core::DType::{I32, I64};
use jax_ext_core::conv::{MAX_RECOMPUTED_TAPS, MAX_TAPS};

use super::tiling::Tiling;
use super::variant::Variant;
use crate::coverage::{DTYPES, cover_pairs};
use crate::{Pass, Program};

/// Widths that lead to each kind of tiling.
const TAPS: [usize; 5] = [1, 4, 20, 65, MAX_TAPS];

pub fn covering_programs() -> Vec<Program> {
    let variants = cover_pairs(&[DTYPES.len(), TAPS.len(), 4, 3, 2, 2, 2], variant);
    variants.iter().map(|(variant, tiling)| variant.program(*tiling)).collect()
}

fn variant(choice: &[usize]) -> Option<(Variant, Tiling)> {
    let ((data, state), taps) = (DTYPES[choice[0]], TAPS[choice[1]]);
    let (gradients, activation) = (choice[2], choice[3]);
    let [has_flags, has_carry, unusual] = [4, 5, 6].map(|i| choice[i] == 1);
    let variant = Variant {
        pass: if gradients == 0 { Pass::Forward } else { Pass::Backward },
        data,
        state,
        position: if unusual { I64 } else { I32 },
        taps,
        silu: activation > 0,
        has_slopes: activation > 1,
        has_flags,
        has_carry,
        wants_input_gradient: gradients & 1 != 0,
        wants_filter_gradient: gradients & 2 != 0,
        batch_axes: if unusual { 3 } else { 1 },
    };
    let tiling = Tiling::choose(&variant, if unusual { 1 } else { 512 });
    (!variant.recomputes() || taps <= MAX_RECOMPUTED_TAPS).then_some((variant, tiling))
}
