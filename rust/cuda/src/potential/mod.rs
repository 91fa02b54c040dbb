//! Turns a call of the potential into launches. Nothing here touches the GPU.

mod tables;
mod variant;

use std::iter::once;

use jax_ext_core::Array;
use jax_ext_core::potential::{Axes, Backward, Forward, Mixtures, share_values};

use crate::arguments::Record;
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass, Program, WARP_SIZE};
use tables::{TableRoom, Tables};
use variant::{THREADS, Tiling, Variant, WARPS};

/// The scratch values that a `Summary` and a `Bin` of `kernels/potential/bins.cuh` take.
const SUMMARY_VALUES: usize = 8;
const BIN_VALUES: usize = 2;
/// A bin costs about as much to make as it saves on this many positions.
const POSITIONS_PER_BIN: usize = 4;

/// The scratch that a plan can use, beyond what every call has.
pub mod room {
    pub use super::tables::TableRoom;
    use super::{BIN_VALUES, POSITIONS_PER_BIN, THREADS, WARP_SIZE};

    /// For all of a mixture's bins.
    pub const BINS: usize = THREADS * BIN_VALUES;
    /// Fewer elements than this do not repay a value of a bin.
    pub const ELEMENTS_PER_BIN_VALUE: usize = POSITIONS_PER_BIN / BIN_VALUES;
    /// Each warp has a share.
    pub const ELEMENTS_PER_SHARE: usize = WARP_SIZE;
    /// The warps of a backward pass that the largest GPU holds.
    pub const MOST_SHARES: usize = 4608;
}

/// The launches of the potential, in order.
pub fn plan_potential_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let plan = Plan::new(&call.mixtures, Pass::Forward, &call.scratch, false, device);
    let arguments = (plan.arguments()).pointer("Data", "f", call.f.memory).pointer(
        "Data",
        "f_prime",
        call.f_prime.memory,
    );
    plan.launches(&arguments)
}

/// The launches of the potential's backward pass, in order.
pub fn plan_potential_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (mixtures, channels) = (call.mixtures.mixture_axes.count(), call.mixtures.components());
    let has_shares = mixtures != 0 && call.d_params.iter().any(Option::is_some);
    let plan = Plan::new(&call.mixtures, Pass::Backward, &call.scratch, has_shares, device);
    let address = |array: &Option<Array<Address>>| array.as_ref().map(|array| array.memory);
    let [d_weight, d_mu, d_sigma] = call.d_params.each_ref().map(address);
    let arguments = (plan.arguments())
        .pointer("const Data", "d_f", address(&call.d_f))
        .pointer("const Data", "d_f_prime", address(&call.d_f_prime))
        .pointer("Data", "d_x", address(&call.d_x))
        .pointer(
            "State",
            "shares",
            has_shares.then(|| plan.scratch_after(plan.values_before_shares())),
        )
        .pointer("State", "d_weight", d_weight)
        .pointer("State", "d_mu", d_mu)
        .pointer("State", "d_sigma", d_sigma);
    let mut launches = plan.launches(&arguments)?;

    if has_shares {
        let rows = plan.splits * plan.tiling.warps_per_mixture();
        let sums = call.d_params.iter().enumerate().filter_map(|(index, gradient)| {
            let shares = plan.scratch_after(plan.values_before_shares() + index * rows * channels);
            Some(Sum { shares, sums: gradient.as_ref()?.memory, channels })
        });
        for launch in sum_rows(plan.variant.state, mixtures, rows, &sums.collect::<Vec<_>>()) {
            launches.push(launch?);
        }
        // Without elements nothing is prepared, and the sums are already right: 0.
        if rows != 0 {
            let blocks = (mixtures * channels).div_ceil(THREADS);
            launches.push(plan.launch("finish_gradients", [blocks, 1], &arguments)?);
        }
    }
    Ok(launches)
}

/// Scratch holds all tables, then all summaries, all components, all bins, and the gradients' shares.
struct Plan<'a> {
    call: &'a Mixtures<Address>,
    scratch: Address,
    variant: Variant,
    tiling: Tiling,
    bins: usize,
    tables: Tables,
    /// The blocks that make one mixture's table.
    table_splits: usize,
    has_shares: bool,
    /// The blocks among which a mixture's positions are dealt.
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
        let (mixtures, positions) = (call.mixture_axes.count(), call.position_axes.count());
        let most_bins = THREADS;
        #[cfg(feature = "tuning")]
        let most_bins = crate::forced_plan::<4>().map_or(most_bins, |[.., bins]| bins);

        let room =
            scratch.size().checked_div(mixtures).map_or(0, |all| all - call.prepared_values());
        let share_values = if has_shares { share_values(call.components()) } else { 0 };
        let bins =
            (positions / POSITIONS_PER_BIN).min(most_bins).min((room - share_values) / BIN_VALUES);
        let room = room - bins * BIN_VALUES;
        // A smaller call is bound by latency, which two more kernels would add to.
        let fills_device = call.x.size() >= 16 * THREADS * device.multiprocessors;
        let tables = TableRoom::new(call.components(), has_shares)
            .tables(positions, room - share_values)
            .filter(|_| fills_device);
        let variant = Variant {
            pass,
            data: call.x.dtype,
            state: call.weight.dtype,
            components: call.components(),
            shares_sigma: call.shares_sigma(),
            has_tables: tables.is_some(),
        };
        let tables = tables.unwrap_or_default();
        let most_shares = (room - tables.values()).checked_div(share_values).unwrap_or(usize::MAX);

        // One mixture to a block needs enough positions, and whole sectors of them side by side.
        let row = call.position_axes.innermost();
        let is_alone = row.stride == 1 && row.size >= 8 && positions > 2 * THREADS;
        let wanted = if is_alone { 1 } else { mixtures.next_power_of_two().min(WARPS) };
        let across = wanted.max(WARPS.div_ceil(most_shares).next_power_of_two());
        let tiling = variant.tiling(across, fills_device);

        // Blocks that live long need few shares, and keep their tables in the L1 cache.
        let waves = match (has_shares, variant.has_tables) {
            (true, _) => 1,
            (false, true) => 2,
            (false, false) => 8,
        };
        #[cfg(feature = "tuning")]
        let waves = crate::forced_plan::<4>().map_or(waves, |[.., waves, _]| waves);
        let blocks = waves * device.multiprocessors * tiling.min_blocks;
        let splits = (blocks / mixtures.div_ceil(across).max(1))
            .max(1)
            .min(positions.div_ceil(tiling.positions()))
            .min(most_shares / tiling.warps_per_mixture());
        let of_tables = variant.table_tiling();
        let table_splits = (device.multiprocessors * of_tables.min_blocks / mixtures.max(1))
            .min(positions.div_ceil(of_tables.positions()))
            .max(1);
        let scratch = scratch.memory;
        Self { call, scratch, variant, tiling, bins, tables, table_splits, has_shares, splits }
    }

    /// For one mixture.
    fn values_before_shares(&self) -> usize {
        self.tables.values() + self.call.prepared_values() + self.bins * BIN_VALUES
    }

    /// The place in scratch after so many values for each mixture.
    fn scratch_after(&self, values: usize) -> Address {
        self.scratch.plus(values * self.call.mixture_axes.count() * self.variant.state.size())
    }

    /// As far as both passes share them.
    fn arguments(&self) -> Record {
        let call = self.call;
        let after_tables = |values| self.scratch_after(self.tables.values() + values);
        let axis = |size, stride| Record::new("Axis").number("size", size).number("stride", stride);
        let axes = |axes: &Axes| axes.each().iter().map(|x| axis(x.size, x.stride)).collect();
        let shared = Record::new("Call")
            .number("mixtures", call.mixture_axes.count())
            .number("positions", call.position_axes.count())
            .number("splits", self.splits)
            .number("bins_per_mixture", self.bins)
            .number("table_splits", self.table_splits)
            .number("table_room", self.tables.slots)
            .number("most_pieces", self.tables.most_pieces)
            .pointer("const Data", "x", call.x.memory)
            .pointer("const State", "weight", call.weight.memory)
            .pointer("const State", "mu", call.mu.memory)
            .pointer("const State", "sigma", call.sigma.memory)
            .pointer("ComponentPair", "components", after_tables(SUMMARY_VALUES))
            .pointer("Summary", "summaries", after_tables(0))
            .pointer("Bin", "bins", after_tables(call.prepared_values()))
            .pointer("Polynomials", "tables", self.scratch)
            .records("mixture_axes", axes(&call.mixture_axes))
            .records("position_axes", axes(&call.position_axes));
        Record::new("Arguments").record("call", shared)
    }

    /// The pass's kernel, after those that prepare for it.
    fn launches(&self, arguments: &Record) -> Result<Vec<Launch>, Error> {
        if self.call.x.size() == 0 {
            return Ok(Vec::new());
        }
        let mixtures = self.call.mixture_axes.count();
        let blocks = mixtures.div_ceil(self.tiling.across) * self.splits;
        let table_kernels = match (self.variant.has_tables, self.has_shares) {
            (false, _) => &[][..],
            (true, false) => &["fit_tables"],
            (true, true) => &["fit_tables", "sum_powers"],
        };
        let of_tables = table_kernels.iter().map(|kernel| {
            let grid = [mixtures * self.table_splits, 1];
            launch(self.variant.table_program(), kernel, grid, arguments)
        });
        let bin_blocks = (self.bins * self.variant.bin_lanes()).div_ceil(THREADS).max(1);
        once(self.launch("prepare_mixtures", [mixtures, bin_blocks], arguments))
            .chain(of_tables)
            .chain([self.launch(&self.variant.kernel(), [blocks, 1], arguments)])
            .collect()
    }

    fn launch(&self, kernel: &str, grid: [usize; 2], arguments: &Record) -> Result<Launch, Error> {
        launch(self.variant.program(self.tiling), kernel, grid, arguments)
    }
}

fn launch(
    program: Program,
    kernel: &str,
    grid: [usize; 2],
    arguments: &Record,
) -> Result<Launch, Error> {
    Launch::new(program, kernel, grid, [THREADS, 1, 1], arguments.clone())
}
