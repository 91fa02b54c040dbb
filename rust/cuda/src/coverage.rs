//! A small set of kernel variants that has every possible pair of options, to compile without a GPU.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use jax_ext_core::DType::{self, BF16, F16, F32, F64};

use crate::{Device, Program, cells, conv, potential, scan};

pub(crate) const DEVICE: Device =
    Device { architecture: 90, multiprocessors: 132, cache_bytes: 50 << 20 };
/// Of data and of arithmetic.
pub(crate) const DTYPES: [(DType, DType); 6] =
    [(F32, F32), (BF16, F32), (F16, F32), (F64, F64), (F32, F64), (F16, F64)];

/// Programs among which every two options that can meet do meet.
pub fn covering_programs() -> &'static [Program] {
    static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
        [
            cells::covering_programs(),
            conv::covering_programs(),
            potential::covering_programs(),
            scan::covering_programs(),
        ]
        .concat()
    });
    &PROGRAMS
}

/// `select` takes one index below each of `counts`, and refuses those that no call can lead to.
pub(crate) fn cover_pairs<T: Clone>(
    counts: &[usize],
    select: impl Fn(&[usize]) -> Option<T>,
) -> Vec<T> {
    let choices = counts.iter().map(|&count| 0..count).multi_cartesian_product();
    let candidates: Vec<_> =
        choices.filter_map(|choice| Some((select(&choice)?, choice))).collect();
    let (mut covered, mut chosen) = (HashSet::new(), Vec::new());
    // Greedy: first the candidates that bring the most new pairs.
    for least_new in [32, 24, 16, 10, 6, 4, 2, 1] {
        for (candidate, choice) in &candidates {
            let pairs = choice.iter().copied().enumerate().tuple_combinations::<(_, _)>();
            if pairs.clone().filter(|pair| !covered.contains(pair)).count() >= least_new {
                covered.extend(pairs);
                chosen.push(candidate.clone());
            }
        }
    }
    chosen
}
