//! Turns a recurrence's call into launches. Nothing here touches the GPU.

mod arguments;
mod coverage;
mod tiling;
mod variant;
mod workload;

use jax_ext_core::{Array, Backward, Forward, Sweep};

use crate::{Address, Device, Error, Launch};
use arguments::{Layout, blocks_of};
pub use coverage::covering_programs;
use tiling::{Engine, Tiling};
use variant::Variant;
use workload::{Pass, WARP_SIZE, Workload};

/// The launches of a forward pass, in order.
pub fn plan_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let own = vec![Some(call.output.clone()), call.states.clone(), call.final_carry.clone()];
    let layout = Layout::new(&call.sweep, Pass::Forward, own, None);
    Plan::new(layout, call.states.as_ref(), &[], &call.scratch, device).launches()
}

/// The launches of a backward pass, in order.
pub fn plan_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let mut own =
        vec![Some(call.states.clone()), Some(call.d_output.clone()), call.d_final_carry.clone()];
    own.extend(blocks_of(&call.sweep, &call.d_inputs));
    own.push(call.d_initial_carry.clone());
    let layout =
        Layout::new(&call.sweep, Pass::Backward, own, call.d_params.iter().flatten().next());
    Plan::new(layout, Some(&call.states), &call.d_params, &call.scratch, device).launches()
}

/// A pass, with its kernel chosen. Scratch holds the board, then the parameter gradients' shares.
struct Plan<'a> {
    sweep: &'a Sweep<Address>,
    layout: Layout<'a>,
    variant: Variant,
    work: Workload,
    tiling: Tiling,
    d_params: &'a [Option<Array<Address>>],
    scratch: u64,
}

impl<'a> Plan<'a> {
    fn new(
        layout: Layout<'a>,
        states: Option<&Array<Address>>,
        d_params: &'a [Option<Array<Address>>],
        scratch: &Array<Address>,
        device: Device,
    ) -> Self {
        let sweep = layout.sweep;
        let channel_stride = |array: &Array<Address>| array.stride(sweep.channel_axis());
        let variant = Variant {
            cell: sweep.cell,
            pass: layout.pass,
            data: sweep.data_dtype,
            state: sweep.state_dtype,
            saved: states.map(|states| states.dtype),
            mask: sweep.mask.as_ref().map(|mask| mask.dtype),
            mask_per_channel: sweep.mask.as_ref().is_some_and(|mask| channel_stride(mask) != 0),
            has_flags: sweep.flags.is_some(),
            batch_axes: layout.batch_axes(),
        };
        let work = Workload {
            param_gradients: d_params.iter().flatten().count(),
            scratch_values: scratch.size(),
            ..variant.workload(
                sweep.rows() * sweep.channels(),
                sweep.steps(),
                layout.widest_access(),
            )
        };
        let tiling = Tiling::choose(&work, device);
        Self { sweep, layout, variant, work, tiling, d_params, scratch: scratch.memory.0 }
    }

    fn launches(&self) -> Result<Vec<Launch>, Error> {
        let (rows, channels) = (self.sweep.rows(), self.sweep.channels());
        if channels == 0 {
            return Ok(Vec::new());
        }
        // Each row's tiles have a share in a parameter gradient. A lone share is written in place.
        let tiles = self.tiling.split_tiles(&self.work);
        let groups = self.d_params.iter().flatten().next().map_or(0, |d| d.size() / channels);
        let needs_sum = groups != 0 && groups != rows * tiles;
        let board_values = self.tiling.board_values(&self.work);
        let mut sums = Vec::new();
        let mut shares = vec![0; self.variant.share_pointers()];
        for (shares, d_param) in shares.iter_mut().zip(self.d_params) {
            let Some(Array { memory: Address(gradient), .. }) = *d_param else { continue };
            *shares = gradient;
            if needs_sum {
                let taken = board_values + sums.len() * tiles * rows * channels;
                *shares = self.scratch + (taken * self.work.state_bytes) as u64;
                sums.push([*shares, gradient]);
            }
        }
        let clear = (self.tiling.engine == Engine::Split).then(|| self.clear_board(board_values));
        let scan = (rows != 0).then(|| self.scan(tiles, &shares));
        let sum = needs_sum.then(|| self.sum_rows(groups, rows * tiles / groups, &sums));
        [clear, scan, sum].into_iter().flatten().collect()
    }

    /// See `kernels/scan/board.cuh`.
    fn clear_board(&self, values: usize) -> Result<Launch, Error> {
        const THREADS: usize = 256;
        const VALUES_PER_THREAD: usize = 8;
        let blocks = values.div_ceil(THREADS * VALUES_PER_THREAD);
        self.launch(
            "clear_board".into(),
            [blocks, 1],
            [THREADS, 1],
            vec![self.scratch, values as u64],
        )
    }

    fn scan(&self, tiles: usize, shares: &[u64]) -> Result<Launch, Error> {
        let mut arguments = self.layout.encode(self.tiling.width, tiles, self.scratch);
        arguments.extend(shares);
        // The kernel asserts the same size as it compiles.
        assert_eq!(size_of_val(&arguments[..]), self.variant.argument_bytes());
        let blocks = self.work.column_blocks(self.tiling.width) * tiles;
        let block = [WARP_SIZE, self.tiling.warps(&self.work)];
        self.launch(self.variant.kernel(), [blocks, 1], block, arguments)
    }

    /// See `kernels/scan/sum_rows.cuh`. `sums` holds each gradient's shares and its destination.
    fn sum_rows(&self, groups: usize, rows: usize, sums: &[[u64; 2]]) -> Result<Launch, Error> {
        const MAX_THREADS: usize = 1024;
        const ROWS_PER_THREAD: usize = 4;
        let channels = self.sweep.channels();
        let across = channels.min(WARP_SIZE).next_power_of_two();
        let down = rows.div_ceil(ROWS_PER_THREAD).next_power_of_two().min(MAX_THREADS / across);
        let mut arguments = vec![rows as u64, channels as u64];
        arguments.extend(sums.as_flattened());
        arguments.resize(2 + 2 * self.variant.share_pointers(), 0);
        let grid = [groups * channels.div_ceil(across), sums.len()];
        self.launch("sum_rows".into(), grid, [across, down], arguments)
    }

    fn launch(
        &self,
        kernel: String,
        grid: [usize; 2],
        block: [usize; 2],
        arguments: Vec<u64>,
    ) -> Result<Launch, Error> {
        if i32::try_from(grid[0]).is_err() {
            return Err(Error::TooLarge(grid[0]));
        }
        let [grid, block] = [grid, block].map(|[x, y]| (x as u32, y as u32, 1));
        Ok(Launch { program: self.variant.program(self.tiling), kernel, grid, block, arguments })
    }
}
