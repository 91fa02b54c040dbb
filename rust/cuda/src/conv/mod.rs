//! Turns a convolution's call into launches. Nothing here touches the GPU.

mod program;
mod schedule;
mod tiling;
mod variant;

use jax_ext_core::conv::{Backward, Filter, Forward};
use jax_ext_core::{Array, DType, Tables};

use crate::arguments::Record;
use crate::fill::after_clearing;
use crate::layout::Layout;
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass, WARP_SIZE};
use schedule::{Schedule, Workload};
use tiling::Tiling;
use variant::Variant;

/// Each row's reaches are padded to this many, so that a warp measures steps of one row.
const REACH_ALIGNMENT: usize = WARP_SIZE;

/// A field of the kernel's arguments, its array, and whether the kernel takes the last step first.
type Operand<'a> = (&'static str, Option<&'a Array<Address>>, bool);

/// The launches of a convolution, in order.
pub fn plan_conv_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (filter, reverse) = (&call.filter, call.filter.frame.reverse);
    if call.output.size() == 0 {
        return Ok(Vec::new());
    }
    let own = [("output", Some(&call.output), reverse), ("slopes", call.slopes.as_ref(), reverse)];
    let variant =
        Variant { has_slopes: call.slopes.is_some(), ..variant_of(filter, call.tables.is_some()) };
    let plan = Plan::new(filter, call.tables.as_ref(), variant, &own, None, &call.scratch);
    let work = plan.workload(1, None);
    let schedule = Schedule::choose(&work, plan.tiling, device);
    plan.walk(&work, schedule, plan.arguments(&work, schedule, &own))
}

/// The launches of a convolution's backward pass, in order.
pub fn plan_conv_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (filter, frame) = (&call.filter, &call.filter.frame);
    let d_params = [call.d_w.clone(), call.d_bias.clone()];
    let d_param = d_params.iter().flatten().next();
    let groups = d_param.map_or(1, |d| frame.batch_axes().map(|axis| d.shape[axis]).product());
    if groups * frame.channels() == 0 {
        return Ok(Vec::new());
    }
    let variant = Variant {
        pass: Pass::Backward,
        has_slopes: call.slopes.is_some(),
        has_carry: call.has_carry(),
        wants_input_gradient: call.d_x.is_some() || call.d_initial_carry.is_some(),
        wants_filter_gradient: call.d_w.is_some(),
        ..variant_of(filter, call.tables.is_some())
    };
    let plan = Plan::new(
        filter,
        call.tables.as_ref(),
        variant,
        &own_operands(call, &d_params),
        d_param,
        &call.scratch,
    );

    // Scratch holds the reaches, then each gradient's shares. A lone share is written in place.
    let share_bytes = d_params.each_ref().map(|d| d.as_ref().map_or(0, Array::bytes));
    let mut taken = filter.least_scratch() * frame.state_dtype.size();
    let most_shares = (call.scratch.bytes() - taken).checked_div(share_bytes.iter().sum());
    let work = plan.workload(groups, most_shares.map(|shares| shares.max(1)));
    let schedule = (frame.rows() != 0).then(|| Schedule::choose(&work, plan.tiling, device));
    let shares = schedule.map_or(0, |schedule| schedule.shares);
    let (mut first_shares, mut sums) = (d_params.clone(), Vec::new());
    for share in first_shares.iter_mut().flatten().filter(|_| shares != 1) {
        let room = call.scratch.memory.plus(taken);
        sums.push(Sum { shares: room, sums: share.memory, channels: share.size() });
        share.memory = room;
        taken += shares * share.bytes();
    }

    let walks = schedule.map_or(Ok(Vec::new()), |schedule| {
        let arguments = plan
            .arguments(&work, schedule, &own_operands(call, &first_shares))
            .number("d_w_bytes", share_bytes[0])
            .number("d_bias_bytes", share_bytes[1]);
        plan.walk(&work, schedule, arguments)
    })?;
    let launches = walks.into_iter().map(Ok).chain(sum_rows(frame.state_dtype, 1, shares, &sums));
    after_clearing(call.tables.as_ref(), launches.collect::<Result<_, _>>()?)
}

/// `d_w` and `d_bias` are each gradient's first share. The others follow, laid out alike.
fn own_operands<'a>(
    call: &'a Backward<Address, Address>,
    [d_w, d_bias]: &'a [Option<Array<Address>>; 2],
) -> [Operand<'a>; 7] {
    let flipped = !call.filter.frame.reverse;
    [
        ("d_output", Some(&call.d_output), flipped),
        ("slopes", call.slopes.as_ref(), flipped),
        ("d_x", call.d_x.as_ref(), flipped),
        ("d_initial_carry", call.d_initial_carry.as_ref(), true),
        ("d_starts", call.tables.as_ref().and_then(|tables| tables.written[0].as_ref()), false),
        ("d_w", d_w.as_ref(), !call.filter.newest_first),
        ("d_bias", d_bias.as_ref(), false),
    ]
}

/// The kernels take the newest tap first, and the flags in the forward pass's order.
fn filter_operands<'a>(
    filter: &'a Filter<Address>,
    tables: Option<&'a Tables<Address, Address>>,
    pass: Pass,
) -> [Operand<'a>; 8] {
    let (reverse, backward) = (filter.frame.reverse, pass == Pass::Backward);
    [
        ("x", filter.x.as_ref(), reverse != backward),
        ("w", Some(&filter.w), !filter.newest_first),
        ("bias", filter.bias.as_ref(), false),
        ("flags", filter.flags.as_ref(), reverse),
        ("first_step", filter.first_step.as_ref(), false),
        ("initial_carry", filter.initial_carry.as_ref(), backward),
        ("entries", tables.map(|tables| &tables.entries), reverse),
        ("starts", tables.and_then(|tables| tables.starts[0].as_ref()), false),
    ]
}

/// The variant of a forward pass that writes only its output.
fn variant_of(filter: &Filter<Address>, has_tables: bool) -> Variant {
    Variant {
        pass: Pass::Forward,
        data: filter.frame.data_dtype,
        state: filter.frame.state_dtype,
        position: filter.first_step.as_ref().map_or(DType::I32, |array| array.dtype),
        taps: filter.taps(),
        silu: filter.silu,
        has_slopes: false,
        has_flags: filter.flags.is_some(),
        has_tables,
        has_carry: filter.initial_carry.is_some(),
        wants_input_gradient: false,
        wants_filter_gradient: false,
    }
}

/// A pass, with its kernel chosen.
struct Plan<'a> {
    filter: &'a Filter<Address>,
    tables: Option<&'a Tables<Address, Address>>,
    layout: Layout<'a>,
    variant: Variant,
    tiling: Tiling,
    scratch: Address,
}

impl<'a> Plan<'a> {
    fn new(
        filter: &'a Filter<Address>,
        tables: Option<&'a Tables<Address, Address>>,
        variant: Variant,
        own: &[Operand<'_>],
        d_param: Option<&Array<Address>>,
        scratch: &Array<Address>,
    ) -> Self {
        let operands = [&filter_operands(filter, tables, variant.pass), own].concat();
        let layout = Layout::new(&filter.frame, operands.iter().flat_map(|x| x.1), d_param);
        let tiling = Tiling::choose(&variant, layout.widest_access);
        Self { filter, tables, layout, variant, tiling, scratch: scratch.memory }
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

    fn arguments(&self, work: &Workload, schedule: Schedule, own: &[Operand<'_>]) -> Record {
        let with = |record: Record, &(name, array, flipped): &Operand<'_>| {
            record.record(name, self.layout.operand(array, flipped))
        };
        let extents = Record::new("Extents")
            .number("steps", self.filter.frame.steps())
            .number("columns_per_row", work.columns_per_row)
            .number("rows", self.filter.frame.rows())
            .number("rows_per_group", work.rows_per_group)
            .number("runs_per_row", schedule.runs_per_row)
            .number("run_steps", schedule.run_steps)
            .number("shares", schedule.shares)
            .number("entry_count", self.tables.map_or(0, |tables| tables.count))
            .number("reach_pitch", reach_pitch(work))
            .pointer("unsigned short", "reach", self.scratch)
            .numbers("batch", self.layout.batch());
        let filter = Record::new("FilterArguments").record("extents", extents);
        let filter =
            filter_operands(self.filter, self.tables, self.variant.pass).iter().fold(filter, with);
        own.iter().fold(Record::new("Arguments").record("filter", filter), with)
    }

    /// The pass's kernel, after the one that measures reaches.
    fn walk(
        &self,
        work: &Workload,
        schedule: Schedule,
        arguments: Record,
    ) -> Result<Vec<Launch>, Error> {
        const REACH_THREADS: usize = 128;
        let launch = |kernel: &str, blocks, block| {
            let program = self.variant.program(self.tiling);
            Launch::new(program, kernel, [blocks, 1], block, arguments.clone())
        };
        let reaches = self.filter.frame.rows() * reach_pitch(work);
        let measure = (self.variant.has_flags && reaches != 0).then(|| {
            launch("measure_reach", reaches.div_ceil(REACH_THREADS), [REACH_THREADS, 1, 1])
        });
        let walk = launch(&self.variant.kernel(), schedule.blocks(work), schedule.block);
        measure.into_iter().chain([walk]).collect()
    }
}

fn reach_pitch(work: &Workload) -> usize {
    work.steps.next_multiple_of(REACH_ALIGNMENT)
}
