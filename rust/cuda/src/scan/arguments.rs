//! Lays a call's arrays out as the structs of `kernels/scan/memory.cuh` and `slice.cuh`.

use jax_ext_core::{Array, Sweep, count_blocks};

use super::variant::param_slots;
use super::workload::Pass;
use crate::Address;

/// Batch axes that the kernel can treat as one.
struct BatchAxis {
    size: usize,
    /// The stride of each array, in bytes.
    strides: Vec<usize>,
}

/// Each block of the inputs, or of their gradients, as an array that starts where the block does.
pub fn blocks_of<'a>(
    sweep: &Sweep<Address>,
    arrays: &'a [Array<Address>],
) -> impl Iterator<Item = Option<Array<Address>>> + use<'a> {
    let shifted = |(array, start): (&Array<Address>, usize)| Array {
        memory: Address(array.memory.0 + start as u64),
        ..array.clone()
    };
    sweep.blocks(arrays).map(shifted).map(Some)
}

/// Where each array of a call keeps each row and step.
pub struct Layout<'a> {
    pub sweep: &'a Sweep<Address>,
    pub pass: Pass,
    /// In the order of the kernel's `Operand` fields.
    arrays: Vec<Option<Array<Address>>>,
    axes: Vec<BatchAxis>,
}

impl<'a> Layout<'a> {
    /// `own` lists the pass's arrays beyond the sweep's, as its `Arguments` struct does.
    /// Rows are numbered so that those which add to the same entry of `d_param` are neighbours.
    pub fn new(
        sweep: &'a Sweep<Address>,
        pass: Pass,
        own: Vec<Option<Array<Address>>>,
        d_param: Option<&Array<Address>>,
    ) -> Self {
        let blocks = count_blocks(sweep.cell.signature().inputs);
        let mut arrays: Vec<_> = blocks_of(sweep, &sweep.inputs).collect();
        arrays.resize(blocks, None);
        arrays.extend_from_slice(&sweep.params);
        arrays.resize(blocks + param_slots(sweep.cell), None);
        arrays.extend([sweep.mask.clone(), sweep.flags.clone(), sweep.initial_carry.clone()]);
        arrays.extend(own);

        let mut order: Vec<_> = sweep.batch_axes().filter(|&axis| sweep.shape[axis] != 1).collect();
        order.sort_by_key(|&axis| d_param.is_some_and(|d_param| d_param.shape[axis] == 1));
        let mut axes: Vec<BatchAxis> = Vec::new();
        for axis in order {
            let size = sweep.shape[axis];
            let strides: Vec<_> =
                arrays.iter().map(|a| a.as_ref().map_or(0, |a| a.stride(axis))).collect();
            match axes.last_mut() {
                Some(outer) if outer.strides.iter().zip(&strides).all(|(&o, &s)| o == s * size) => {
                    *outer = BatchAxis { size: outer.size * size, strides };
                }
                _ => axes.push(BatchAxis { size, strides }),
            }
        }
        if axes.is_empty() {
            axes.push(BatchAxis { size: 1, strides: vec![0; arrays.len()] });
        }
        Self { sweep, pass, arrays, axes }
    }

    pub fn batch_axes(&self) -> usize {
        self.axes.len()
    }

    /// The most channels that a thread can move as one aligned word, in every array.
    pub fn widest_access(&self) -> usize {
        let alignments = self
            .arrays
            .iter()
            .flatten()
            .map(|array| (array.memory.0 as usize / array.dtype.size()).trailing_zeros());
        1 << alignments.fold(self.sweep.channels().trailing_zeros(), u32::min)
    }

    /// An `Extents`, then an `Operand` for each array, for threads that take `width` channels.
    pub fn encode(&self, width: usize, tiles: usize, board: u64) -> Vec<u64> {
        let sweep = self.sweep;
        let columns_per_row = sweep.channels() / width;
        let mut words = vec![sweep.steps(), sweep.rows() * columns_per_row, columns_per_row];
        words.extend([tiles, board as usize]);
        words.extend(self.axes.iter().map(|axis| axis.size));
        for (index, array) in self.arrays.iter().map(Option::as_ref).enumerate() {
            let mut start = array.map_or(0, |array| array.memory.0 as usize);
            let mut step_stride = array.map_or(0, |array| array.stride(sweep.time_axis));
            if sweep.reverse != (self.pass == Pass::Backward) {
                start += sweep.steps().saturating_sub(1) * step_stride;
                step_stride = step_stride.wrapping_neg();
            }
            words.extend([start, step_stride]);
            words.extend(self.axes.iter().map(|axis| axis.strides[index]));
        }
        words.into_iter().map(|word| word as u64).collect()
    }
}
