//! Lays a call's arrays out as the `Operand`s of `kernels/common/operand.cuh`.

use jax_ext_core::{Array, Frame};

use crate::Address;

/// An array that a kernel has an `Operand` for, and whether it takes the last step first.
pub type Directed = (Option<Array<Address>>, bool);

/// Batch axes that the kernel can treat as one.
struct BatchAxis {
    size: usize,
    /// The stride of each array, in bytes.
    strides: Vec<usize>,
}

/// Where each array of a call keeps each row and step.
pub struct Layout<'a> {
    frame: &'a Frame,
    /// In the order of the kernel's `Operand` fields.
    arrays: Vec<Directed>,
    axes: Vec<BatchAxis>,
}

impl<'a> Layout<'a> {
    /// Rows are numbered so that those which add to the same entry of `d_param` are neighbours.
    pub fn new(frame: &'a Frame, arrays: Vec<Directed>, d_param: Option<&Array<Address>>) -> Self {
        let mut order: Vec<_> = frame.batch_axes().filter(|&axis| frame.shape[axis] != 1).collect();
        order.sort_by_key(|&axis| d_param.is_some_and(|d_param| d_param.shape[axis] == 1));
        let mut axes: Vec<BatchAxis> = Vec::new();
        for axis in order {
            let size = frame.shape[axis];
            let strides: Vec<_> =
                arrays.iter().map(|(a, _)| a.as_ref().map_or(0, |a| a.stride(axis))).collect();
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
        Self { frame, arrays, axes }
    }

    pub fn batch_axes(&self) -> usize {
        self.axes.len()
    }

    /// The most channels that a thread can move as one aligned word, in every array.
    pub fn widest_access(&self) -> usize {
        let alignments = (self.arrays.iter().filter_map(|(array, _)| array.as_ref()))
            .map(|array| (array.memory.0 as usize / array.dtype.size()).trailing_zeros());
        1 << alignments.fold(self.frame.channels().trailing_zeros(), u32::min)
    }

    /// Points the operand at `index` to other memory with the same layout.
    pub fn relocate(&mut self, index: usize, memory: Address) {
        self.arrays[index].0.iter_mut().for_each(|array| array.memory = memory);
    }

    /// `head`, then the batch axes' sizes, then an `Operand` for each array.
    pub fn encode(&self, head: &[usize]) -> Vec<u64> {
        let time_axis = self.frame.time_axis;
        let mut words = head.to_vec();
        words.extend(self.axes.iter().map(|axis| axis.size));
        for (index, (array, flipped)) in self.arrays.iter().enumerate() {
            words.extend(array.as_ref().map_or([0, 0], |array| {
                let (start, stride) = (array.memory.0 as usize, array.stride(time_axis));
                let last = start + array.shape[time_axis].saturating_sub(1) * stride;
                if *flipped { [last, stride.wrapping_neg()] } else { [start, stride] }
            }));
            words.extend(self.axes.iter().map(|axis| axis.strides[index]));
        }
        words.into_iter().map(|word| word as u64).collect()
    }
}
