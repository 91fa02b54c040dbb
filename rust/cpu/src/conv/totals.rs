//! Sums the strips' shares of the parameter gradients in row order, whichever threads made them.

use std::collections::BTreeMap;

use jax_ext_core::{Array, Frame};

use crate::elements::{add_to, narrow};
use crate::memory::row_offset;
use crate::strip::Strip;

/// A strip's share of each gradient: by step along the gradient's time axis, then by lane.
pub type Shares = [Vec<f64>; 2];

/// A gradient's memory, and its sums so far.
type Gradient<'a> = (Array<&'a mut [u8]>, Vec<f64>);

pub struct Totals<'a> {
    frame: &'a Frame,
    gradients: [Option<Gradient<'a>>; 2],
    /// The index of the strip whose turn it is, and those that finished before their turn.
    next: usize,
    waiting: BTreeMap<usize, (Strip, Shares)>,
}

impl<'a> Totals<'a> {
    pub fn new(frame: &'a Frame, gradients: [Option<Array<&'a mut [u8]>>; 2]) -> Self {
        let with_totals = |array: Array<_>| {
            let totals = vec![0.0; array.size()];
            (array, totals)
        };
        let gradients = gradients.map(|gradient| gradient.map(with_totals));
        Self { frame, gradients, next: 0, waiting: BTreeMap::new() }
    }

    pub fn add(&mut self, strip: Strip, shares: Shares) {
        self.waiting.insert(strip.index, (strip, shares));
        while let Some((strip, shares)) = self.waiting.remove(&self.next) {
            self.next += 1;
            for (gradient, share) in self.gradients.iter_mut().zip(shares) {
                let Some((array, totals)) = gradient else { continue };
                let (stride, size) = (array.stride(self.frame.time_axis), array.dtype.size());
                let (stride, channels) = (stride / size, strip.channels.len());
                for (index, row) in strip.rows.clone().enumerate() {
                    let start = row_offset(self.frame, array, row) / size + strip.channels.start;
                    for (step, terms) in share.chunks(strip.lanes()).enumerate() {
                        add_to(
                            &mut totals[start + step * stride..],
                            &terms[index * channels..][..channels],
                        );
                    }
                }
            }
        }
    }

    pub fn write(self) {
        for (array, totals) in self.gradients.into_iter().flatten() {
            narrow(array.dtype, &totals, array.memory);
        }
    }
}
