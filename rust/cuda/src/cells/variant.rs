//! What a scan kernel is compiled for: the macros of `kernels/cells/driver/config.cuh`.

use jax_ext_core::DType;
use jax_ext_core::v1::{Cell, MaskKind, count_blocks};

use crate::program::{bit, cuda_type};
use crate::scan::Tiling;
use crate::scan::Workload;
use crate::{Pass, Program};

/// What a call itself fixes of a kernel's code. Sizes, strides and direction are run-time values.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub cell: Cell,
    pub pass: Pass,
    pub data: DType,
    pub state: DType,
    /// The dtype of the states that the pass writes or reads, if it does.
    pub saved: Option<DType>,
    pub mask: Option<DType>,
    pub mask_per_channel: bool,
    pub has_flags: bool,
    pub batch_axes: usize,
}

/// A cell's header under `kernels/cells/`. Its type there has the name of the `Cell` variant.
fn header(cell: Cell) -> &'static str {
    match cell {
        Cell::IndRnnRelu | Cell::IndRnnTanh => "indrnn.cuh",
        Cell::LinearScan | Cell::ConstantScan => "linear_scan.cuh",
        Cell::ForgetMult => "forget_mult.cuh",
        Cell::QrnnFoPool | Cell::QrnnFPool => "qrnn.cuh",
        Cell::SruIdentity | Cell::SruTanh => "sru.cuh",
        Cell::MinGru | Cell::MinGruPositive => "min_gru.cuh",
        Cell::RgLru => "rg_lru.cuh",
    }
}

/// C++ has no empty arrays, so a cell without parameters gets one that is always left out.
pub fn param_slots(cell: Cell) -> usize {
    cell.signature().params.len().max(1)
}

impl Variant {
    pub fn kernel(&self) -> String {
        format!("{}_{}", self.cell.signature().name, self.pass.name())
    }

    /// The pointers that end the kernel's `Arguments`: where shares of parameter gradients go.
    pub fn share_pointers(&self) -> usize {
        if self.pass == Pass::Backward { param_slots(self.cell) } else { 0 }
    }

    /// The size of the kernel's `Arguments`.
    pub fn argument_bytes(&self) -> usize {
        let blocks = count_blocks(self.cell.signature().inputs);
        let own_operands = if self.pass == Pass::Backward { 4 + blocks } else { 3 };
        let operands = blocks + param_slots(self.cell) + 3 + own_operands;
        8 * (6 + self.batch_axes + operands * (2 + self.batch_axes) + self.share_pointers())
    }

    /// How many blocks of the inputs the pass reads.
    fn loaded_blocks(&self) -> usize {
        count_blocks(match self.pass {
            Pass::Forward => self.cell.signature().inputs,
            Pass::Backward => self.cell.backward_inputs(MaskKind::of(self.mask)),
        })
    }

    /// See `kernels/cells/driver/product.cuh`. Other data is too coarse to show the error, or too fine.
    fn compensates(&self) -> bool {
        let single = matches!(self.state, DType::F32 | DType::C64) && self.data == self.state;
        single && self.cell.has_exact_slopes()
    }

    /// The values in a map, its residue included, if steps compose. Backward, they are all affine.
    fn map_size(&self) -> Option<usize> {
        let size = match self.pass {
            Pass::Forward => self.cell.map_size(MaskKind::of(self.mask))?,
            Pass::Backward => 2,
        };
        Some(size + usize::from(self.compensates()))
    }

    /// This variant's work on `sequences` rows times channels, given all the scratch it wants.
    pub fn workload(&self, sequences: usize, steps: usize, widest_access: usize) -> Workload {
        let backward = self.pass == Pass::Backward;
        let mut channel_loads = vec![self.data.size(); self.loaded_blocks()];
        let mut step_loads = Vec::new();
        if backward {
            channel_loads.extend([self.saved.unwrap_or(self.data).size(), self.data.size()]);
        }
        let mask_loads = if self.mask_per_channel { &mut channel_loads } else { &mut step_loads };
        mask_loads.extend(self.mask.map(DType::size));
        Workload {
            pass: self.pass,
            map_size: self.map_size(),
            carry_size: 1,
            slice_steps: 1..=usize::MAX,
            is_heavy: false,
            is_gated: self.cell.is_gated(),
            sequences,
            steps,
            step_stride: sequences,
            data_bytes: self.data.size(),
            state_bytes: self.state.size(),
            widest_access,
            channel_loads,
            step_loads,
            param_gradients: 0,
            summed_rows: 1,
            scratch_values: usize::MAX,
        }
    }

    pub fn program(&self, tiling: Tiling) -> Program {
        let cell = self.cell;
        let mask_kind = MaskKind::of(self.mask);
        let forward = self.pass == Pass::Forward;
        let mut defines = vec![
            ("KERNEL", self.kernel()),
            ("CELL", format!("{cell:?}")),
            ("CELL_HEADER", format!("<cells/{}>", header(cell))),
            ("INPUTS", count_blocks(cell.signature().inputs).to_string()),
            ("PARAMS", param_slots(cell).to_string()),
            ("DATA", cuda_type(self.data)),
            ("STATE", cuda_type(self.state)),
            ("SAVED", cuda_type(self.saved.unwrap_or(self.data))),
            ("MASK", cuda_type(self.mask.unwrap_or(DType::Bool))),
            ("MASK_KIND", format!("{mask_kind:?}")),
            ("MASK_PER_CHANNEL", bit(self.mask_per_channel)),
            ("HAS_FLAGS", bit(self.has_flags)),
            ("COMPENSATES", bit(self.compensates())),
            ("MAP_SIZE", self.map_size().unwrap_or(0).to_string()),
            ("LOADED_INPUTS", self.loaded_blocks().to_string()),
            ("WRITES_STATES", bit(forward && self.saved.is_some())),
            ("BATCH_AXES", self.batch_axes.to_string()),
            ("ARGUMENT_BYTES", self.argument_bytes().to_string()),
        ];
        defines.extend(tiling.defines());
        let file = if forward { "cells/driver/forward.cu" } else { "cells/driver/backward.cu" };
        Program::new(file, defines)
    }
}
