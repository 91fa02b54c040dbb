//! Plans calls that have every possible pair of options, so that tests can compile them without a GPU.

mod arrays;
mod conv;
mod potential;
mod scan;
mod selective;

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use jax_ext_core::DType::{self, BF16, F16, F32, F64};

use crate::{Launch, Program};

/// Of data and of arithmetic.
const DTYPES: [(DType, DType); 6] =
    [(F32, F32), (BF16, F32), (F16, F32), (F64, F64), (F32, F64), (F16, F64)];

/// Programs among which every two options that can meet do meet.
pub fn covering_programs() -> &'static [Program] {
    static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
        let launches =
            [scan::launches(), conv::launches(), potential::launches(), selective::launches()];
        launches.into_iter().flatten().map(|launch| launch.program).unique().collect()
    });
    &PROGRAMS
}

/// `plan` takes one index below each of `counts`, and refuses those that make no valid call.
fn cover_pairs(counts: &[usize], plan: impl Fn(&[usize]) -> Option<Vec<Launch>>) -> Vec<Launch> {
    let choices: Vec<_> = counts.iter().map(|&count| 0..count).multi_cartesian_product().collect();
    let (mut covered, mut launches) = (HashSet::new(), Vec::new());
    // Greedy: first the choices that bring the most new pairs.
    for least_new in [16, 10, 6, 4, 2, 1] {
        for choice in &choices {
            let pairs = choice.iter().copied().enumerate().tuple_combinations::<(_, _)>();
            if pairs.clone().filter(|pair| !covered.contains(pair)).count() >= least_new
                && let Some(planned) = plan(choice)
            {
                covered.extend(pairs);
                launches.extend(planned);
            }
        }
    }
    assert!(!launches.is_empty(), "no sample is valid");
    launches
}
