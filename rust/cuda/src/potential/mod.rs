//! Turns a call of the potential into launches. Nothing here touches the GPU.

mod coverage;
mod variant;

use jax_ext_core::Array;
use jax_ext_core::potential::{Backward, Forward, Mixtures};

use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass};
pub use coverage::covering_programs;
use variant::{THREADS, Tiling, Variant, WARPS};

/// The scratch values that a `Summary` and a `Bin` of `kernels/potential/table.cuh` take.
const SUMMARY_VALUES: usize = 8;
const BIN_VALUES: usize = 2;
/// A bin costs about as much to make as it saves on this many positions.
const POSITIONS_PER_BIN: usize = 4;

/// The launches of the potential, in order.
pub fn plan_potential_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let plan = Plan::new(&call.mixtures, Pass::Forward, &call.scratch, false, device);
    plan.launches(&plan.arguments(&[call.f.memory.0, call.f_prime.memory.0]))
}

/// The launches of the potential's backward pass, in order.
pub fn plan_potential_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (mixtures, channels) = (call.mixtures.mixture_axes.count(), call.mixtures.components());
    let has_shares = mixtures != 0 && call.d_params.iter().any(Option::is_some);
    let plan = Plan::new(&call.mixtures, Pass::Backward, &call.scratch, has_shares, device);
    let address = |array: &Option<Array<Address>>| array.as_ref().map_or(0, |array| array.memory.0);
    let [d_f, d_f_prime, d_x] = [&call.d_f, &call.d_f_prime, &call.d_x].map(address);
    let [d_weight, d_mu, d_sigma] = call.d_params.each_ref().map(address);
    let shares = if has_shares { plan.scratch_after(plan.table_values()).0 } else { 0 };
    let arguments = plan.arguments(&[d_f, d_f_prime, d_x, shares, d_weight, d_mu, d_sigma]);
    let mut launches = plan.launches(&arguments)?;

    if has_shares {
        let rows = plan.splits * plan.tiling.warps_per_mixture();
        let sums = call.d_params.iter().enumerate().filter_map(|(index, gradient)| {
            let shares = plan.scratch_after(plan.table_values() + index * rows * channels);
            Some(Sum { shares, sums: gradient.as_ref()?.memory, channels })
        });
        let program = plan.variant.program(plan.tiling);
        launches.push(sum_rows(program, mixtures, rows, &sums.collect::<Vec<_>>())?);
        // Without elements there are no tables, and the sums are already right: 0.
        if rows != 0 {
            let blocks = (mixtures * channels).div_ceil(THREADS);
            launches.push(plan.launch("finish_gradients", blocks, &arguments)?);
        }
    }
    Ok(launches)
}

/// Scratch holds all summaries, then all components, all bins, and the gradients' shares.
struct Plan<'a> {
    call: &'a Mixtures<Address>,
    scratch: Address,
    variant: Variant,
    tiling: Tiling,
    bins: usize,
    splits: usize,
}

impl<'a> Plan<'a> {
    fn new(
        call: &'a Mixtures<Address>,
        pass: Pass,
        scratch: &Array<Address>,
        has_shares: bool,
        device: Device,
    ) -> Self {
        let variant = Variant {
            pass,
            data: call.x.dtype,
            state: call.weight.dtype,
            components: call.components(),
            shares_sigma: call.shares_sigma(),
            mixture_axes: call.mixture_axes.each().len(),
            position_axes: call.position_axes.each().len(),
        };
        let (mixtures, positions) = (call.mixture_axes.count(), call.position_axes.count());
        // A block sums into its shares as it goes, so few blocks need little room.
        let (waves, most_bins) = (if has_shares { 1 } else { 8 }, THREADS);
        #[cfg(feature = "tuning")]
        let (waves, most_bins) =
            crate::forced_plan::<4>().map_or((waves, most_bins), |[.., waves, bins]| (waves, bins));

        let room = scratch.size().checked_div(mixtures).map_or(0, |all| all - call.table_values());
        let share_values = if has_shares { 3 * call.components() } else { 0 };
        let bins =
            (positions / POSITIONS_PER_BIN).min(most_bins).min((room - share_values) / BIN_VALUES);
        let most_shares =
            (room - bins * BIN_VALUES).checked_div(share_values).unwrap_or(usize::MAX);

        // One mixture to a block needs enough positions, and whole sectors of them side by side.
        let row = call.position_axes.innermost();
        let is_alone = row.stride == 1 && row.size >= 8 && positions > 2 * THREADS;
        let wanted = if is_alone { 1 } else { mixtures.next_power_of_two().min(WARPS) };
        let across = wanted.max(WARPS.div_ceil(most_shares).next_power_of_two());
        let tiling = variant.tiling(across, call.x.size() >= 16 * THREADS * device.multiprocessors);

        let blocks = waves * device.multiprocessors * tiling.min_blocks;
        let splits = (blocks / mixtures.div_ceil(across).max(1))
            .max(1)
            .min(positions.div_ceil(tiling.positions()))
            .min(most_shares / tiling.warps_per_mixture());
        Self { call, scratch: scratch.memory, variant, tiling, bins, splits }
    }

    /// For one mixture, with its bins.
    fn table_values(&self) -> usize {
        self.call.table_values() + self.bins * BIN_VALUES
    }

    /// The place in scratch after so many values for each mixture.
    fn scratch_after(&self, values: usize) -> Address {
        self.scratch.plus(values * self.call.mixture_axes.count() * self.variant.state.size())
    }

    /// The `Call` of `kernels/potential/config.cuh`, and then `tail`.
    fn arguments(&self, tail: &[u64]) -> Vec<u64> {
        let call = self.call;
        let mixtures = call.mixture_axes.count();
        let sizes = [mixtures, call.position_axes.count(), self.splits, self.bins];
        let operands = [&call.x, &call.weight, &call.mu, &call.sigma].map(|array| array.memory);
        let tables = [SUMMARY_VALUES, 0, call.table_values()].map(|n| self.scratch_after(n));
        let axes = call.mixture_axes.each().iter().chain(call.position_axes.each());
        let arguments: Vec<u64> = (sizes.into_iter().map(|size| size as u64))
            .chain(operands.into_iter().chain(tables).map(|address| address.0))
            .chain(axes.flat_map(|axis| [axis.size as u64, axis.stride as u64]))
            .chain(tail.iter().copied())
            .collect();
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&arguments[..]), self.variant.argument_bytes());
        arguments
    }

    /// The pass's kernel, after the one that makes the tables.
    fn launches(&self, arguments: &[u64]) -> Result<Vec<Launch>, Error> {
        if self.call.x.size() == 0 {
            return Ok(Vec::new());
        }
        let mixtures = self.call.mixture_axes.count();
        let blocks = mixtures.div_ceil(self.tiling.across) * self.splits;
        Ok(vec![
            self.launch("tabulate", mixtures, arguments)?,
            self.launch(&self.variant.kernel(), blocks, arguments)?,
        ])
    }

    fn launch(&self, kernel: &str, blocks: usize, arguments: &[u64]) -> Result<Launch, Error> {
        let program = self.variant.program(self.tiling);
        Launch::new(program, kernel, [blocks, 1], [THREADS, 1, 1], arguments.to_vec())
    }
}
