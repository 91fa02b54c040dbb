//! Lays a call's arrays out as the `Operand`s that `kernels/common/operand.cuh` reads.

use jax_ext_core::{Array, Frame};

use crate::Address;
use crate::arguments::Record;

/// Batch axes that the kernel can treat as one.
struct BatchAxis {
    size: usize,
    /// The frame's axis that has their stride. A lone row has none.
    innermost: Option<usize>,
}

/// Where the arrays of a call keep each row and step.
pub struct Layout<'a> {
    frame: &'a Frame,
    axes: Vec<BatchAxis>,
    /// The most channels that a thread can move as one aligned word, in every array.
    pub widest_access: usize,
}

impl<'a> Layout<'a> {
    /// Rows are numbered so that those which add to the same entry of `d_param` are neighbours.
    pub fn new<'b>(
        frame: &'a Frame,
        arrays: impl Iterator<Item = &'b Array<Address>> + Clone,
        d_param: Option<&Array<Address>>,
    ) -> Self {
        let mut order: Vec<_> = frame.batch_axes().filter(|&axis| frame.shape[axis] != 1).collect();
        order.sort_by_key(|&axis| d_param.is_some_and(|d_param| d_param.shape[axis] == 1));
        let mut axes: Vec<BatchAxis> = Vec::new();
        for axis in order {
            let size = frame.shape[axis];
            let continues =
                |outer| arrays.clone().all(|x| x.stride(outer) == x.stride(axis) * size);
            let outer = axes.pop_if(|outer| outer.innermost.is_some_and(continues));
            let size = size * outer.map_or(1, |outer| outer.size);
            axes.push(BatchAxis { size, innermost: Some(axis) });
        }
        if axes.is_empty() {
            axes.push(BatchAxis { size: 1, innermost: None });
        }
        let alignments = arrays.map(|array| array.memory.alignment() / array.dtype.size());
        let widest_access = 1 << alignments.fold(frame.channels(), |x, y| x | y).trailing_zeros();
        Self { frame, axes, widest_access }
    }

    /// The size of each of the kernel's batch axes.
    pub fn batch(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    /// Strides are in bytes, and 0 broadcasts. If `flipped`, the kernel takes the last step first.
    pub fn operand(&self, array: Option<&Array<Address>>, flipped: bool) -> Record {
        let stride = |axis: Option<usize>| array.zip(axis).map_or(0, |(x, axis)| x.stride(axis));
        let (time_axis, step) = (self.frame.time_axis, stride(Some(self.frame.time_axis)));
        let skipped =
            |x: &Array<Address>| x.shape[time_axis].saturating_sub(1) * usize::from(flipped);
        Record::new("Operand")
            .pointer("char", "start", array.map(|x| x.memory.plus(skipped(x) * step)))
            .number("step_stride", if flipped { step.wrapping_neg() } else { step })
            .numbers("batch_stride", self.axes.iter().map(|axis| stride(axis.innermost)).collect())
    }
}
