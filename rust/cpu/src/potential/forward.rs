//! The forward pass.

use std::sync::Mutex;

use jax_ext_core::potential::{Forward, Mixtures};

use super::LANES;
use super::batch::{Batch, Lanes, Shared};
use super::mixture::Mixture;
use super::table::{Functions, Table, left_over};
use super::tasks::{Task, Tasks};
use crate::Threads;
use crate::real::Real;
use crate::simd::vectorised;

pub fn run<S: Real>(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let (mixtures, results) = (&call.mixtures, [call.f, call.f_prime].map(Mutex::new));
    Tasks::new(mixtures).for_each(threads, |task| match mixtures.shares_sigma() {
        true => run_task::<S, true>(mixtures, &task, &results),
        false => run_task::<S, false>(mixtures, &task, &results),
    });
}

fn run_task<S: Real, const SHARED: bool>(
    call: &Mixtures<&[u8]>,
    task: &Task,
    results: &[Shared<'_>; 2],
) {
    let mixture = Mixture::<S, SHARED>::new(call, task.mixture);
    let mut table = Table::new(&mixture, task.positions.len(), Functions::Values);
    let direct = left_over(
        table.as_mut(),
        call,
        task,
        #[inline(always)]
        |_, batch, values, _, _| write(batch, values, results),
    );
    for batch in direct {
        vectorised(
            #[inline(always)]
            |isa| {
                let values = match mixture.is_empty() {
                    true => [[S::infinity(); LANES], [S::zero(); LANES]],
                    false => Functions::Values
                        .at(&mixture, &mixture.moments(batch.read(&call.x), &mut [], isa)),
                };
                write(&batch, &values, results);
            },
        );
    }
}

#[inline(always)]
fn write<S: Real>(batch: &Batch, values: &[Lanes<S>; 2], results: &[Shared<'_>; 2]) {
    for (values, result) in values.iter().zip(results) {
        batch.write(values, result);
    }
}
