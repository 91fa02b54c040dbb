//! Turns a recurrence's call into launches. Nothing here touches the GPU.

mod arguments;
mod choice;
mod coverage;
mod tiling;
mod variant;
mod workload;

use jax_ext_core::Array;
use jax_ext_core::scan::{Backward, Forward, Sweep};

use crate::layout::Layout;
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass, Program};
use arguments::{blocks_of, layout_of};
use choice::choose_tiling;
pub use coverage::covering_programs;
use tiling::{Engine, Tiling};
use variant::Variant;
use workload::Workload;

/// The launches of a forward pass, in order.
pub fn plan_scan_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let own = vec![Some(call.output.clone()), call.states.clone(), call.final_carry.clone()];
    let layout = layout_of(&call.sweep, Pass::Forward, own, None);
    Plan::new(&call.sweep, Pass::Forward, layout, call.states.as_ref(), &[], &call.scratch, device)
        .launches()
}

/// The launches of a backward pass, in order.
pub fn plan_scan_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let mut own =
        vec![Some(call.states.clone()), Some(call.d_output.clone()), call.d_final_carry.clone()];
    own.extend(blocks_of(&call.sweep, &call.d_inputs));
    own.push(call.d_initial_carry.clone());
    let layout = layout_of(&call.sweep, Pass::Backward, own, call.d_params.iter().flatten().next());
    Plan::new(
        &call.sweep,
        Pass::Backward,
        layout,
        Some(&call.states),
        &call.d_params,
        &call.scratch,
        device,
    )
    .launches()
}

/// A pass, with its kernel chosen. Scratch holds the board, then the parameter gradients' shares.
struct Plan<'a> {
    sweep: &'a Sweep<Address>,
    layout: Layout<'a>,
    variant: Variant,
    work: Workload,
    tiling: Tiling,
    device: Device,
    d_params: &'a [Option<Array<Address>>],
    scratch: Address,
}

impl<'a> Plan<'a> {
    fn new(
        sweep: &'a Sweep<Address>,
        pass: Pass,
        layout: Layout<'a>,
        states: Option<&Array<Address>>,
        d_params: &'a [Option<Array<Address>>],
        scratch: &Array<Address>,
        device: Device,
    ) -> Self {
        let channel_stride = |array: &Array<Address>| array.stride(sweep.frame.channel_axis());
        let variant = Variant {
            cell: sweep.cell,
            pass,
            data: sweep.frame.data_dtype,
            state: sweep.frame.state_dtype,
            saved: states.map(|states| states.dtype),
            mask: sweep.mask.as_ref().map(|mask| mask.dtype),
            mask_per_channel: sweep.mask.as_ref().is_some_and(|mask| channel_stride(mask) != 0),
            has_flags: sweep.flags.is_some(),
            batch_axes: layout.batch_axes(),
        };
        let (rows, channels) = (sweep.frame.rows(), sweep.frame.channels());
        let sums_all_rows = d_params.iter().flatten().next().is_some_and(|d| d.size() == channels);
        let work = Workload {
            step_stride: sweep.frame.shape[sweep.frame.time_axis + 1..].iter().product(),
            param_gradients: d_params.iter().flatten().count(),
            summed_rows: if sums_all_rows { rows.max(1) } else { 1 },
            scratch_values: scratch.size(),
            ..variant.workload(rows * channels, sweep.frame.steps(), layout.widest_access())
        };
        let tiling = choose_tiling(&work, device);
        Self { sweep, layout, variant, work, tiling, device, d_params, scratch: scratch.memory }
    }

    fn launches(&self) -> Result<Vec<Launch>, Error> {
        let channels = self.sweep.frame.channels();
        if channels == 0 {
            return Ok(Vec::new());
        }
        let stacks = self.tiling.columns(&self.work) * self.tiling.width / channels;
        // Each stack's tiles have a share in a parameter gradient. A lone share is written in place.
        let tiles = self.tiling.split_tiles(&self.work);
        let groups = self.d_params.iter().flatten().next().map_or(0, |d| d.size() / channels);
        let needs_sum = groups != 0 && groups != stacks * tiles;
        let board_values = self.tiling.board_values(&self.work);
        let parts = self.sweep.frame.state_dtype.parts();
        let mut sums = Vec::new();
        let mut shares = vec![Address(0); self.variant.share_pointers()];
        for (shares, d_param) in shares.iter_mut().zip(self.d_params) {
            let Some(Array { memory: gradient, .. }) = *d_param else { continue };
            *shares = gradient;
            if needs_sum {
                let taken = board_values + sums.len() * tiles * stacks * channels;
                *shares = self.scratch.plus(taken * self.work.state_bytes);
                sums.push(Sum { shares: *shares, sums: gradient, channels: channels * parts });
            }
        }
        let clear =
            (self.tiling.engine == Engine::Split).then(|| self.clear_board(board_values * parts));
        let scan = (stacks != 0).then(|| self.scan(tiles, &shares));
        let sum =
            needs_sum.then(|| sum_rows(self.program(), groups, stacks * tiles / groups, &sums));
        [clear, scan, sum].into_iter().flatten().collect()
    }

    /// See `kernels/scan/board.cuh`.
    fn clear_board(&self, words: usize) -> Result<Launch, Error> {
        const THREADS: usize = 256;
        const WORDS_PER_THREAD: usize = 8;
        let blocks = words.div_ceil(THREADS * WORDS_PER_THREAD);
        let arguments = vec![self.scratch.0, words as u64];
        Launch::new(self.program(), "clear_board", [blocks, 1], [THREADS, 1, 1], arguments)
    }

    fn scan(&self, tiles: usize, shares: &[Address]) -> Result<Launch, Error> {
        let frame = &self.sweep.frame;
        let columns_per_row = frame.channels() / self.tiling.width;
        let (columns, board) = (self.tiling.columns(&self.work), self.scratch.0 as usize);
        let lead = self.tiling.lead_steps(&self.work, self.device);
        // `Extents` in `kernels/scan/memory.cuh`.
        let mut arguments =
            self.layout.encode(&[frame.steps(), columns, columns_per_row, tiles, lead, board]);
        arguments.extend(shares.iter().map(|share| share.0));
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&arguments[..]), self.variant.argument_bytes());
        let blocks = self.tiling.column_blocks(&self.work) * tiles;
        let block = [self.tiling.threads_across(), self.tiling.warps(&self.work), 1];
        Launch::new(self.program(), &self.variant.kernel(), [blocks, 1], block, arguments)
    }

    fn program(&self) -> Program {
        self.variant.program(self.tiling)
    }
}
