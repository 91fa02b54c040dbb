//! The options of the scan kernels, for [`crate::covering_programs`].

use jax_ext_core::DType;
use jax_ext_core::DType::{BF16, Bool, C64, C128, F16, F32, F64};
use jax_ext_core::v1::Cell;

use super::variant::Variant;
use crate::coverage::{DEVICE, DTYPES, cover_pairs};
use crate::scan::Tiling;
use crate::scan::choose_tiling;
use crate::{Pass, Program};

const COMPLEX_DTYPES: [(DType, DType); 3] = [(C64, C64), (C64, C128), (C128, C128)];
const MASKS: [Option<DType>; 6] = [None, Some(Bool), Some(F16), Some(BF16), Some(F32), Some(F64)];
/// Rows, steps and channels that lead to each kind of tiling.
const SHAPES: [[usize; 3]; 8] = [
    [1, 4096, 3],
    [4096, 4096, 1],
    [1, 4096, 512],
    [8, 4096, 512],
    [8, 4096, 1536],
    [256, 4096, 2048],
    [8, 1, 512],
    [64, 8, 512],
];
const CHOICES: [usize; 10] = [
    Cell::ALL.len(),
    DTYPES.len() + COMPLEX_DTYPES.len(),
    MASKS.len(),
    SHAPES.len(),
    2,
    2,
    2,
    2,
    2,
    2,
];

/// The variant that one index into each of `CHOICES` selects, if a call can lead to it.
fn variant(choice: &[usize]) -> Option<(Variant, Tiling)> {
    let (cell, mask) = (Cell::ALL[choice[0]], MASKS[choice[2]]);
    let (data, state) = DTYPES.into_iter().chain(COMPLEX_DTYPES).nth(choice[1])?;
    if !cell.state_dtypes().contains(&state) {
        return None;
    }
    let [rows, steps, channels] = SHAPES[choice[3]];
    let [backward, unrounded, mask_per_channel, has_flags, nested, cramped] =
        [4, 5, 6, 7, 8, 9].map(|i| choice[i] == 1);
    if mask
        .map_or(mask_per_channel, |mask| !cell.signature().takes_mask || mask.size() > state.size())
    {
        return None;
    }
    let pass = if backward { Pass::Backward } else { Pass::Forward };
    let saved = if unrounded { Some(state) } else { backward.then_some(data) };
    let batch_axes = if nested { 3 } else { 1 };
    let variant =
        Variant { cell, pass, data, state, saved, mask, mask_per_channel, has_flags, batch_axes };
    let mut work = variant.workload(rows * channels, steps, 1 << channels.trailing_zeros());
    work.step_stride = channels;
    if backward && !cell.signature().params.is_empty() {
        work.summed_rows = rows;
    }
    if cramped {
        // Too little for the first choice, so that the second is compiled too.
        work.scratch_values = choose_tiling(&work, DEVICE).board_values(&work).saturating_sub(1);
    }
    Some((variant, choose_tiling(&work, DEVICE)))
}

pub fn covering_programs() -> Vec<Program> {
    cover_pairs(&CHOICES, variant)
        .iter()
        .map(|(variant, tiling)| variant.program(*tiling))
        .collect()
}
