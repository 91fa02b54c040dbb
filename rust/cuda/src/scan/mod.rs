//! Turns a recurrence's call into launches. Nothing here touches the GPU.

mod arguments;
mod coverage;
mod tiling;
mod variant;

use jax_ext_core::{Array, Backward, Forward, Sweep};

use crate::{Address, Device, Error, Launch};
use arguments::Layout;
pub use coverage::covering_programs;
use tiling::{Pass, Tiling, WARP_SIZE, Workload};
use variant::Variant;

/// The launches of a forward pass, in order.
pub fn plan_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let sweep = &call.sweep;
    if sweep.rows() * sweep.channels() == 0 {
        return Ok(Vec::new());
    }
    let own = [Some(&call.output), call.states.as_ref(), call.final_carry.as_ref()];
    let plan = Plan::new(sweep, Pass::Forward, &own, call.states.as_ref(), None, device);
    Ok(vec![plan.launch(&[])?])
}

/// The launches of a backward pass, in order.
pub fn plan_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let sweep = &call.sweep;
    if sweep.channels() == 0 {
        return Ok(Vec::new());
    }
    let mut own = vec![Some(&call.states), Some(&call.d_output), call.d_final_carry.as_ref()];
    own.extend(call.d_inputs.iter().map(Some));
    own.push(call.d_initial_carry.as_ref());
    let d_param = call.d_params.iter().flatten().next();
    let plan = Plan::new(sweep, Pass::Backward, &own, Some(&call.states), d_param, device);

    // A row that is alone in its group writes its share straight into the gradient.
    let groups = d_param.map_or(0, |d_param| d_param.size() / sweep.channels());
    let needs_sum = groups != 0 && groups != sweep.rows();
    let share_bytes = sweep.rows() * sweep.channels() * sweep.state_dtype.size();
    let mut sums = Vec::new();
    let mut row_shares = vec![0; call.d_params.len()];
    for (shares, d_param) in row_shares.iter_mut().zip(&call.d_params) {
        let Some(Array { memory: Address(gradient), .. }) = *d_param else { continue };
        *shares = gradient;
        if needs_sum {
            *shares = call.scratch.memory.0 + (sums.len() * share_bytes) as u64;
            sums.push([*shares, gradient]);
        }
    }

    let scan = plan.launch(&row_shares)?;
    let sum = needs_sum.then(|| plan_sum(&scan, sweep, groups, &sums)).transpose()?;
    Ok((sweep.rows() != 0).then_some(scan).into_iter().chain(sum).collect())
}

/// What both passes decide in the same way.
struct Plan {
    variant: Variant,
    work: Workload,
    tiling: Tiling,
    arguments: Vec<u64>,
}

impl Plan {
    /// `own` lists the pass's arrays beyond the sweep's, as its `Arguments` struct does.
    fn new(
        sweep: &Sweep<Address>,
        pass: Pass,
        own: &[Option<&Array<Address>>],
        states: Option<&Array<Address>>,
        d_param: Option<&Array<Address>>,
        device: Device,
    ) -> Self {
        let layout = Layout::new(sweep, pass, own, d_param);
        let variant = Variant {
            cell: sweep.cell,
            pass,
            data: sweep.data_dtype,
            state: sweep.state_dtype,
            saved: states.map(|states| states.dtype),
            mask: sweep.mask.as_ref().map(|mask| mask.dtype),
            mask_per_channel: sweep
                .mask
                .as_ref()
                .is_some_and(|mask| mask.stride(sweep.channel_axis()) != 0),
            has_flags: sweep.flags.is_some(),
            batch_axes: layout.batch_axes(),
        };
        let sequences = sweep.rows() * sweep.channels();
        let work = variant.workload(sequences, sweep.steps(), layout.widest_access());
        let tiling = Tiling::choose(&work, device);
        Self { variant, work, tiling, arguments: layout.encode(tiling.width) }
    }

    fn launch(mut self, last_arguments: &[u64]) -> Result<Launch, Error> {
        self.arguments.extend(last_arguments);
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&self.arguments[..]), self.variant.argument_bytes());
        Ok(Launch {
            program: self.variant.program(self.tiling),
            kernel: self.variant.kernel(),
            grid: (grid_size(self.work.column_blocks(self.tiling.width))?, 1, 1),
            block: (WARP_SIZE as u32, self.tiling.warps(self.work.steps) as u32, 1),
            arguments: self.arguments,
        })
    }
}

/// Plans `kernels/scan/sum_rows.cuh`. `sums` holds each gradient's shares and its destination.
fn plan_sum(
    scan: &Launch,
    sweep: &Sweep<Address>,
    groups: usize,
    sums: &[[u64; 2]],
) -> Result<Launch, Error> {
    const MAX_THREADS: usize = 1024;
    const ROWS_PER_THREAD: usize = 4;
    let (rows, channels) = (sweep.rows() / groups, sweep.channels());
    let across = channels.min(WARP_SIZE).next_power_of_two();
    let down = rows.div_ceil(ROWS_PER_THREAD).next_power_of_two().min(MAX_THREADS / across);
    let mut arguments = vec![rows as u64, channels as u64];
    arguments.extend(sums.as_flattened());
    arguments.resize(2 + 2 * sweep.params.len(), 0);
    Ok(Launch {
        program: scan.program.clone(),
        kernel: "sum_rows".into(),
        grid: (grid_size(groups * channels.div_ceil(across))?, sums.len() as u32, 1),
        block: (across as u32, down as u32, 1),
        arguments,
    })
}

fn grid_size(blocks: usize) -> Result<u32, Error> {
    i32::try_from(blocks).map(i32::cast_unsigned).map_err(|_| Error::TooLarge(blocks))
}
