//! The backward pass. `kernels/potential/shares.cuh` gives the formulas.

use std::sync::{Mutex, OnceLock};

use jax_ext_core::Array;
use jax_ext_core::potential::{Backward, Mixtures};

use super::LANES;
use super::batch::{Batch, Lanes, Shared, each_lane};
use super::mixture::{Component, Mixture, Moments, SLOPE_PER_DISTANCE, Term};
use super::table::{Functions, Table, left_over};
use super::tasks::{Task, Tasks};
use crate::Threads;
use crate::elements::narrow;
use crate::real::Real;
use crate::simd::{Isa, vectorised};

/// A component's gradients: of its weight, its mean and its sigma.
type Gradients = [f64; 3];
/// The same, each as `WIDTH` partial sums. Adding across a vector is slow, so it waits for a task's end.
type Sums = [[f64; WIDTH]; 3];
const WIDTH: usize = 16;

struct Call<'a, 'b> {
    mixtures: &'a Mixtures<&'b [u8]>,
    d_f: &'a Option<Array<&'b [u8]>>,
    d_f_prime: &'a Option<Array<&'b [u8]>>,
    d_x: Option<Shared<'a>>,
    wants_params: bool,
}

pub fn run<S: Real>(backward: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let call = Call {
        mixtures: &backward.mixtures,
        d_f: &backward.d_f,
        d_f_prime: &backward.d_f_prime,
        d_x: backward.d_x.map(Mutex::new),
        wants_params: backward.d_params.iter().any(Option::is_some),
    };
    let tasks = Tasks::new(call.mixtures);
    let shares = vec![OnceLock::new(); tasks.count];
    tasks.for_each(threads, |task| {
        shares[task.index].get_or_init(|| match call.mixtures.shares_sigma() {
            true => run_task::<S, true>(&call, &task),
            false => run_task::<S, false>(&call, &task),
        });
    });

    if !call.wants_params {
        return;
    }
    let mut gradients = Vec::new();
    for (index, shares) in shares.chunks(tasks.per_mixture).enumerate() {
        let mixture = Mixture::<S, false>::new(call.mixtures, index);
        gradients.extend(mixture.components.iter().enumerate().map(|(k, component)| {
            let sum =
                |g: usize| shares.iter().flat_map(OnceLock::get).map(|share| share[k][g]).sum();
            finish([0, 1, 2].map(sum), component, mixture.largest_weight)
        }));
    }
    for (index, array) in backward.d_params.into_iter().enumerate() {
        let Some(array) = array else { continue };
        let values: Vec<f64> = gradients.iter().map(|gradients| gradients[index]).collect();
        narrow(array.dtype, &values, array.memory);
    }
}

fn run_task<S: Real, const SHARED: bool>(call: &Call<'_, '_>, task: &Task) -> Vec<Gradients> {
    let mixture = Mixture::<S, SHARED>::new(call.mixtures, task.mixture);
    let count = if call.wants_params { mixture.components.len() } else { 0 };
    let mut totals =
        Totals { sums: vec![Sums::default(); count], kept: vec![[S::zero(); LANES]; count] };
    let mut table = Table::new(&mixture, task.positions.len(), Functions::Slopes);
    let direct = left_over(
        table.as_mut(),
        call.mixtures,
        task,
        #[inline(always)]
        |table, batch, slopes, places, isa| {
            let cotangents = call.cotangents(batch);
            call.write_d_x(batch, &cotangents, slopes);
            if call.wants_params {
                table.add(places, &cotangents, isa);
            }
        },
    );
    for batch in direct {
        if mixture.is_empty() {
            call.d_x.iter().for_each(|d_x| batch.write(&[S::zero(); LANES], d_x));
            continue;
        }
        let cotangents = call.cotangents(&batch);
        let slopes = totals.add(&mixture, batch.read(&call.mixtures.x), &cotangents, 1.0);
        call.write_d_x(&batch, &cotangents, &slopes);
    }
    for nodes in table.iter().flat_map(Table::nodes) {
        totals.add(&nodes.mixture, nodes.x, &nodes.cotangents, nodes.scale);
    }
    totals.sums.iter().map(|sums| sums.map(|parts| parts.iter().sum())).collect()
}

impl Call<'_, '_> {
    #[inline(always)]
    fn cotangents<S: Real>(&self, batch: &Batch) -> [Lanes<S>; 2] {
        [batch.read_cotangent(self.d_f), batch.read_cotangent(self.d_f_prime)]
    }

    #[inline(always)]
    fn write_d_x<S: Real>(
        &self,
        batch: &Batch,
        [a, b]: &[Lanes<S>; 2],
        [first, second]: &[Lanes<S>; 2],
    ) {
        let Some(d_x) = &self.d_x else { return };
        let mut values = each_lane(|lane| a[lane] * first[lane]);
        // Left out where it can be, because f'' can overflow where f' does not.
        if self.d_f_prime.is_some() {
            values = each_lane(|lane| values[lane] + b[lane] * second[lane]);
        }
        batch.write(&values, d_x);
    }
}

/// A task's sums, if the parameters' gradients are wanted.
struct Totals<S> {
    sums: Vec<Sums>,
    /// Room for each component's values.
    kept: Vec<Lanes<S>>,
}

impl<S: Real> Totals<S> {
    /// Adds elements whose cotangents are in units of `scale`, and gives their f' and f''.
    fn add<const SHARED: bool>(
        &mut self,
        mixture: &Mixture<S, SHARED>,
        x: Lanes<S>,
        cotangents: &[Lanes<S>; 2],
        scale: f64,
    ) -> [Lanes<S>; 2] {
        vectorised(
            #[inline(always)]
            |isa| {
                let moments = mixture.moments(x, &mut self.kept, isa);
                add_to_sums(mixture, &moments, cotangents, scale, self, isa);
                Functions::Slopes.at(mixture, &moments)
            },
        )
    }
}

/// Sums take a component with this weight over the largest, and `finish` makes up the difference.
/// So a weight's gradient neither underflows with the weight, nor overflows on the way.
#[inline(always)]
fn stand_in<S>(component: &Component<S>) -> f64 {
    match component.log_weight {
        own if is_heavy(component) => own,
        own if own.is_infinite() => -60.0,
        own => (own + 40.0).min(0.0),
    }
}

/// Such a component stands in for itself, so the values in its moments serve its gradients too.
#[inline(always)]
fn is_heavy<S>(component: &Component<S>) -> bool {
    component.log_weight > -16.0
}

#[inline(always)]
fn add_to_sums<S: Real, const SHARED: bool>(
    mixture: &Mixture<S, SHARED>,
    moments: &Moments<S>,
    [a, b]: &[Lanes<S>; 2],
    scale: f64,
    Totals { sums, kept }: &mut Totals<S>,
    isa: Isa,
) {
    let factor = S::from_f64(SLOPE_PER_DISTANCE);
    let unit = each_lane(|lane| factor / moments.total[lane]);
    let gain = each_lane(|lane| b[lane] * factor * mixture.slope_unit() * unit[lane]);
    let offset = each_lane(|lane| -(gain[lane] * moments.mean_slope[lane] + a[lane] * unit[lane]));
    for (component, values) in mixture.components.iter().zip(kept) {
        if !is_heavy(component) {
            let log_height = S::from_f64(stand_in(component) + component.log_unit_height);
            let component = Component { log_height, ..*component };
            *values = Mixture::<S, SHARED>::values(&component, &moments.pivots, isa);
        }
        let gain_to_b = if SHARED { S::one() } else { component.scale } / factor;
        let mut parts = [[S::zero(); WIDTH]; 3];
        for first in (0..LANES).step_by(WIDTH) {
            for (slot, lane) in (first..first + WIDTH).enumerate() {
                let Term { distance, slope, .. } =
                    Mixture::<S, SHARED>::term(component, &moments.pivots, lane, isa);
                let through_slope = values[lane] * gain[lane];
                let through_height = isa.mul_add(through_slope, slope, values[lane] * offset[lane]);
                let through_b = gain_to_b * through_slope;
                let of_mean = isa.mul_add(through_height, distance, -through_b);
                parts[0][slot] = parts[0][slot] + through_height;
                parts[1][slot] = parts[1][slot] + of_mean;
                parts[2][slot] = isa.mul_add(of_mean - through_b, distance, parts[2][slot]);
            }
        }
        for (sum, part) in
            sums[component.index].as_flattened_mut().iter_mut().zip(parts.as_flattened())
        {
            *sum = isa.mul_add(part.as_(), scale, *sum);
        }
    }
}

fn finish<S: Real>(sums: Gradients, component: &Component<S>, largest_weight: f64) -> Gradients {
    if largest_weight == 0.0 {
        return [0.0; 3];
    }
    let (taken, sum) = (stand_in(component), sums[0] / SLOPE_PER_DISTANCE);
    let part = (component.log_weight - taken).exp2();
    let [scale, sigma]: [f64; 2] = [component.scale, component.sigma].map(|value| value.as_());
    let weighted = |gradient: f64| if part == 0.0 { 0.0 } else { part * gradient };
    [
        saturated::<S>(sum * (-taken).exp2() / largest_weight, component.log_weight),
        weighted(sums[1] * scale),
        weighted((sums[2] - sum) / sigma),
    ]
}

/// A vanishing weight's overflow gives a finite value with room for further sums. A weightless
/// component's terms can overflow both ways, and then the sign is lost.
fn saturated<S: Real>(gradient: f64, log_weight: f64) -> f64 {
    let log_large = S::MAX_EXPONENT * 25.0 / 32.0;
    let overflowed =
        S::from_f64(gradient).is_infinite() || (gradient.is_nan() && log_weight.is_infinite());
    match (overflowed && log_weight < -log_large, gradient < 0.0) {
        (false, _) => gradient,
        (true, true) => -log_large.exp2(),
        (true, false) => log_large.exp2(),
    }
}
