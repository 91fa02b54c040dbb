//! Lists a call's arrays as the structs of `kernels/cells/driver/` do.

use jax_ext_core::Array;
use jax_ext_core::v1::Sweep;
use jax_ext_core::v1::count_blocks;

use super::variant::param_slots;
use crate::layout::Layout;
use crate::{Address, Pass};

/// Each block of the inputs, or of their gradients, as an array that starts where the block does.
pub fn blocks_of<'a>(
    sweep: &Sweep<Address>,
    arrays: &'a [Array<Address>],
) -> impl Iterator<Item = Option<Array<Address>>> + use<'a> {
    let shifted = |(array, start): (&Array<Address>, usize)| Array {
        memory: array.memory.plus(start),
        ..array.clone()
    };
    sweep.blocks(arrays).map(shifted).map(Some)
}

/// `own` lists the pass's arrays beyond the sweep's, as its `Arguments` struct does.
pub fn layout_of<'a>(
    sweep: &'a Sweep<Address>,
    pass: Pass,
    own: Vec<Option<Array<Address>>>,
    d_param: Option<&Array<Address>>,
) -> Layout<'a> {
    let blocks = count_blocks(sweep.cell.signature().inputs);
    let mut arrays: Vec<_> = blocks_of(sweep, &sweep.inputs).collect();
    arrays.resize(blocks, None);
    arrays.extend_from_slice(&sweep.params);
    arrays.resize(blocks + param_slots(sweep.cell), None);
    arrays.extend([sweep.mask.clone(), sweep.flags.clone(), sweep.initial_carry.clone()]);
    arrays.extend(own);
    let flipped = sweep.frame.reverse != (pass == Pass::Backward);
    Layout::new(&sweep.frame, arrays.into_iter().map(|array| (array, flipped)).collect(), d_param)
}
