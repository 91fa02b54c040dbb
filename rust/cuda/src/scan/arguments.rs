//! Lays a call's arrays out as the structs of `kernels/scan/memory.cuh` and `slice.cuh`.

use jax_ext_core::{Array, Sweep};

use super::tiling::Pass;
use crate::Address;

/// Batch axes that the kernel can treat as one.
struct BatchAxis {
    size: usize,
    /// The stride of each array, in bytes.
    strides: Vec<usize>,
}

/// Where each array of a call keeps each row and step.
pub struct Layout<'a> {
    sweep: &'a Sweep<Address>,
    /// In the order of the kernel's `Operand` fields.
    arrays: Vec<Option<&'a Array<Address>>>,
    axes: Vec<BatchAxis>,
    descending: bool,
}

impl<'a> Layout<'a> {
    /// Rows are numbered so that those which add to the same entry of `d_param` are neighbours.
    pub fn new(
        sweep: &'a Sweep<Address>,
        pass: Pass,
        own: &[Option<&'a Array<Address>>],
        d_param: Option<&Array<Address>>,
    ) -> Self {
        let mut arrays: Vec<_> =
            (0..sweep.cell.inputs().len()).map(|i| sweep.inputs.get(i)).collect();
        let optional = sweep.params.iter().chain([&sweep.mask, &sweep.flags, &sweep.initial_carry]);
        arrays.extend(optional.map(Option::as_ref).chain(own.iter().copied()));

        let mut order: Vec<_> = sweep.batch_axes().filter(|&axis| sweep.shape[axis] != 1).collect();
        order.sort_by_key(|&axis| d_param.is_some_and(|d_param| d_param.shape[axis] == 1));
        let mut axes: Vec<BatchAxis> = Vec::new();
        for axis in order {
            let size = sweep.shape[axis];
            let strides: Vec<_> = arrays.iter().map(|a| a.map_or(0, |a| a.stride(axis))).collect();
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
        Self { sweep, arrays, axes, descending: sweep.reverse != (pass == Pass::Backward) }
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
    pub fn encode(&self, width: usize) -> Vec<u64> {
        let sweep = self.sweep;
        let columns_per_row = sweep.channels() / width;
        let mut words = vec![sweep.steps(), sweep.rows() * columns_per_row, columns_per_row];
        words.extend(self.axes.iter().map(|axis| axis.size));
        for (index, array) in self.arrays.iter().enumerate() {
            let mut start = array.map_or(0, |array| array.memory.0 as usize);
            let mut step_stride = array.map_or(0, |array| array.stride(sweep.time_axis));
            if self.descending {
                start += sweep.steps().saturating_sub(1) * step_stride;
                step_stride = step_stride.wrapping_neg();
            }
            words.extend([start, step_stride]);
            words.extend(self.axes.iter().map(|axis| axis.strides[index]));
        }
        words.into_iter().map(|word| word as u64).collect()
    }
}
