//! Turns a convolution's call into launches. Nothing here touches the GPU.

mod coverage;
mod program;
mod schedule;
mod tiling;
mod variant;

use jax_ext_core::conv::{Backward, Filter, Forward};
use jax_ext_core::{Array, DType};

use crate::layout::{Directed, Layout};
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass, Program, WARP_SIZE};
pub use coverage::covering_programs;
use schedule::{Schedule, Workload};
use tiling::Tiling;
use variant::Variant;

/// Each row's reaches are padded to this many, so that a warp measures steps of one row.
const REACH_ALIGNMENT: usize = WARP_SIZE;
/// Where `d_w` and `d_bias` stand among a backward kernel's operands.
const PARAM_GRADIENT_OPERANDS: [usize; 2] = [10, 11];

/// The launches of a convolution, in order.
pub fn plan_conv_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let filter = &call.filter;
    if call.output.size() == 0 {
        return Ok(Vec::new());
    }
    let own =
        [Some(call.output.clone()), call.slopes.clone()].map(|array| (array, filter.frame.reverse));
    let layout = Layout::new(&filter.frame, operands(filter, Pass::Forward, &own), None);
    let variant = Variant { has_slopes: call.slopes.is_some(), ..variant_of(filter, &layout) };
    let plan = Plan::new(filter, layout, variant, &call.scratch);
    let work = plan.workload(1, None);
    plan.walk(&work, Schedule::choose(&work, plan.tiling, device), &[])
}

/// The launches of a convolution's backward pass, in order.
pub fn plan_conv_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (filter, frame) = (&call.filter, &call.filter.frame);
    let d_params = [&call.d_w, &call.d_bias];
    let d_param = d_params.into_iter().flatten().next();
    let groups = d_param.map_or(1, |d| frame.batch_axes().map(|axis| d.shape[axis]).product());
    if groups * frame.channels() == 0 {
        return Ok(Vec::new());
    }
    let own = [
        (Some(call.d_output.clone()), !frame.reverse),
        (call.slopes.clone(), !frame.reverse),
        (call.d_x.clone(), !frame.reverse),
        (call.d_initial_carry.clone(), true),
        (call.d_w.clone(), !filter.newest_first),
        (call.d_bias.clone(), false),
    ];
    let layout = Layout::new(frame, operands(filter, Pass::Backward, &own), d_param);
    let variant = Variant {
        pass: Pass::Backward,
        has_slopes: call.slopes.is_some(),
        has_carry: call.has_carry(),
        wants_input_gradient: call.d_x.is_some() || call.d_initial_carry.is_some(),
        wants_filter_gradient: call.d_w.is_some(),
        ..variant_of(filter, &layout)
    };
    let mut plan = Plan::new(filter, layout, variant, &call.scratch);

    // Scratch holds the reaches, then each gradient's shares. A lone share is written in place.
    let share_bytes = d_params.map(|d| d.as_ref().map_or(0, Array::bytes));
    let mut taken = filter.least_scratch() * frame.state_dtype.size();
    let most_shares = (call.scratch.bytes() - taken).checked_div(share_bytes.iter().sum());
    let work = plan.workload(groups, most_shares.map(|shares| shares.max(1)));
    let schedule = (frame.rows() != 0).then(|| Schedule::choose(&work, plan.tiling, device));
    let shares = schedule.map_or(0, |schedule| schedule.shares);
    let mut sums = Vec::new();
    for (operand, d_param) in PARAM_GRADIENT_OPERANDS.into_iter().zip(d_params) {
        let Some(d_param) = d_param.as_ref().filter(|_| shares != 1) else { continue };
        let first_share = call.scratch.memory.plus(taken);
        plan.layout.relocate(operand, first_share);
        sums.push(Sum { shares: first_share, sums: d_param.memory, channels: d_param.size() });
        taken += shares * d_param.bytes();
    }

    let mut launches = match schedule {
        Some(schedule) => plan.walk(&work, schedule, &share_bytes)?,
        None => Vec::new(),
    };
    if !sums.is_empty() {
        launches.push(sum_rows(plan.program(), 1, shares, &sums)?);
    }
    Ok(launches)
}

/// The kernel's operands: those of `FilterArguments` in `kernels/conv/run.cuh`, then the pass's own.
fn operands(filter: &Filter<Address>, pass: Pass, own: &[Directed]) -> Vec<Directed> {
    let (reverse, backward) = (filter.frame.reverse, pass == Pass::Backward);
    let shared = [
        (filter.x.clone(), reverse != backward),
        (Some(filter.w.clone()), !filter.newest_first),
        (filter.bias.clone(), false),
        (filter.flags.clone(), reverse),
        (filter.first_step.clone(), false),
        (filter.initial_carry.clone(), backward),
    ];
    [&shared, own].concat()
}

/// The variant of a forward pass that writes only its output.
fn variant_of(filter: &Filter<Address>, layout: &Layout<'_>) -> Variant {
    Variant {
        pass: Pass::Forward,
        data: filter.frame.data_dtype,
        state: filter.frame.state_dtype,
        position: filter.first_step.as_ref().map_or(DType::I32, |array| array.dtype),
        taps: filter.taps(),
        silu: filter.silu,
        has_slopes: false,
        has_flags: filter.flags.is_some(),
        has_carry: filter.initial_carry.is_some(),
        wants_input_gradient: false,
        wants_filter_gradient: false,
        batch_axes: layout.batch_axes(),
    }
}

/// A pass, with its kernel chosen.
struct Plan<'a> {
    filter: &'a Filter<Address>,
    layout: Layout<'a>,
    variant: Variant,
    tiling: Tiling,
    scratch: Address,
}

impl<'a> Plan<'a> {
    fn new(
        filter: &'a Filter<Address>,
        layout: Layout<'a>,
        variant: Variant,
        scratch: &Array<Address>,
    ) -> Self {
        let tiling = Tiling::choose(&variant, layout.widest_access());
        Self { filter, layout, variant, tiling, scratch: scratch.memory }
    }

    fn program(&self) -> Program {
        self.variant.program(self.tiling)
    }

    fn workload(&self, groups: usize, most_shares: Option<usize>) -> Workload {
        let (frame, variant) = (&self.filter.frame, &self.variant);
        let walks_carry = variant.pass == Pass::Backward && variant.has_carry;
        let band_lead = variant.taps.div_ceil(self.tiling.bands) - 1;
        Workload {
            columns_per_row: frame.channels() / self.tiling.width,
            groups,
            rows_per_group: frame.rows() / groups,
            steps: frame.steps() + if walks_carry { variant.taps - 1 } else { 0 },
            lead: band_lead * if variant.recomputes() { 2 } else { 1 },
            takes_turns: variant.pass == Pass::Backward,
            most_shares,
        }
    }

    /// The pass's kernel, after the one that measures reaches. `tail` ends its arguments.
    fn walk(
        &self,
        work: &Workload,
        schedule: Schedule,
        tail: &[usize],
    ) -> Result<Vec<Launch>, Error> {
        const REACH_THREADS: usize = 128;
        let frame = &self.filter.frame;
        let reach_pitch = work.steps.next_multiple_of(REACH_ALIGNMENT);
        let mut arguments = self.layout.encode(&[
            frame.steps(),
            work.columns_per_row,
            frame.rows(),
            work.rows_per_group,
            schedule.runs_per_row,
            schedule.run_steps,
            schedule.shares,
            reach_pitch,
            self.scratch.0 as usize,
        ]);
        arguments.extend(tail.iter().map(|&word| word as u64));
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&arguments[..]), self.variant.argument_bytes());

        let launch = |kernel: &str, blocks, block| {
            Launch::new(self.program(), kernel, [blocks, 1], block, arguments.clone())
        };
        let reaches = if self.variant.has_flags { frame.rows() * reach_pitch } else { 0 };
        let measure = (reaches != 0).then(|| {
            launch("measure_reach", reaches.div_ceil(REACH_THREADS), [REACH_THREADS, 1, 1])
        });
        let walk = launch(&self.variant.kernel(), schedule.blocks(work), schedule.block);
        measure.into_iter().chain([walk]).collect()
    }
}
