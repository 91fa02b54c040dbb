//! The forward pass.

use std::sync::Mutex;

use jax_ext_core::potential::{Forward, Mixtures};

use super::LANES;
use super::batch::{Shared, batches, each_lane};
use super::mixture::Mixture;
use super::tasks::{Task, Tasks};
use crate::Threads;
use crate::real::Real;
use crate::simd::{Isa, vectorised};

pub fn run<S: Real>(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let (mixtures, results) = (&call.mixtures, [call.f, call.f_prime].map(Mutex::new));
    Tasks::new(mixtures).for_each(threads, |task| {
        if mixtures.shares_sigma() {
            vectorised(
                #[inline(always)]
                |isa| run_task::<S, true>(mixtures, &task, &results, isa),
            );
        } else {
            vectorised(
                #[inline(always)]
                |isa| run_task::<S, false>(mixtures, &task, &results, isa),
            );
        }
    });
}

#[inline(always)]
fn run_task<S: Real, const SHARED: bool>(
    call: &Mixtures<&[u8]>,
    task: &Task,
    [f, f_prime]: &[Shared<'_>; 2],
    isa: Isa,
) {
    let mixture = Mixture::<S, SHARED>::new(call, task.mixture);
    for batch in batches(call, task) {
        if mixture.is_empty() {
            batch.write(&[S::infinity(); LANES], f);
            batch.write(&[S::zero(); LANES], f_prime);
            continue;
        }
        let moments = mixture.moments(batch.read(&call.x), &mut [], isa);
        batch.write(&each_lane(|lane| mixture.f(&moments, lane)), f);
        batch.write(&each_lane(|lane| mixture.f_prime(&moments, lane)), f_prime);
    }
}
