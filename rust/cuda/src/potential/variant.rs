//! What a potential kernel is compiled for: the macros of `kernels/potential/config.cuh`.

use jax_ext_core::DType;

use super::tables::TAIL;
use crate::program::{bit, cuda_type};
use crate::{Pass, Program, WARP_SIZE};

pub const THREADS: usize = 256;
pub const WARPS: usize = THREADS / WARP_SIZE;

/// What a call itself fixes of a kernel's code.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub pass: Pass,
    pub data: DType,
    pub state: DType,
    pub components: usize,
    pub shares_sigma: bool,
    pub has_tables: bool,
}

/// The compile-time shape of a block's work.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// The mixtures of a block: a power of two up to [`WARPS`].
    pub across: usize,
    /// The positions that a thread takes in one tile.
    pub items: usize,
    /// The blocks that a multiprocessor should hold at once, which caps their registers.
    pub min_blocks: usize,
}

impl Tiling {
    /// The warps that work on one mixture.
    pub fn warps_per_mixture(&self) -> usize {
        WARPS / self.across
    }

    pub fn positions(&self) -> usize {
        THREADS * self.items / self.across
    }
}

impl Variant {
    pub fn kernel(&self) -> String {
        format!("potential_{}", self.pass.name())
    }

    /// The size of a `Component`.
    pub fn component_bytes(&self) -> usize {
        self.state.size() * if self.shares_sigma { 2 } else { 4 }
    }

    /// The lanes that prepare one bin. Each needs components enough to repay its start.
    pub fn bin_lanes(&self) -> usize {
        (self.components / 16).next_power_of_two().min(8)
    }

    /// With as many items as there is shared memory for, if there is work enough.
    pub fn tiling(&self, across: usize, fills_device: bool) -> Tiling {
        #[cfg(feature = "tuning")]
        if let Some([items, min_blocks, ..]) = crate::forced_plan::<4>() {
            return Tiling { across, items, min_blocks };
        }
        let items = if fills_device { 16 / self.state.size() } else { 1 };
        Tiling {
            across,
            items,
            min_blocks: 4
                - usize::from(self.pass == Pass::Backward)
                - usize::from(self.state == DType::F64),
        }
    }

    /// Of the kernels that make tables. The longer a sorted tile, the fewer sums leave the block.
    pub fn table_tiling(&self) -> Tiling {
        Tiling {
            across: 1,
            items: 32 / self.state.size(),
            min_blocks: 4 - usize::from(self.state == DType::F64),
        }
    }

    pub fn table_program(&self) -> Program {
        Program::new("potential/tables.cu", self.defines(self.table_tiling()))
    }

    pub fn program(&self, tiling: Tiling) -> Program {
        let file = match self.pass {
            Pass::Forward => "potential/forward.cu",
            Pass::Backward => "potential/backward.cu",
        };
        Program::new(file, self.defines(tiling))
    }

    /// The items that a backward pass has in registers at once. Each has a `Pivot`, and two of the
    /// largest kind would take too many.
    fn held_items(&self, tiling: Tiling) -> usize {
        let has_large_pivots = self.state == DType::F64 && !self.shares_sigma;
        tiling.items.min(if has_large_pivots { 1 } else { 2 })
    }

    fn defines(&self, tiling: Tiling) -> Vec<(&'static str, String)> {
        // What tiles leave of the 48 KB that a kernel may declare.
        const STAGING_BYTES: usize = 10 << 10;
        let staged_bytes =
            tiling.across * self.components.next_multiple_of(2) * self.component_bytes();
        vec![
            ("DATA", cuda_type(self.data)),
            ("STATE", cuda_type(self.state)),
            ("COMPONENTS", self.components.to_string()),
            ("SHARED_SIGMA", bit(self.shares_sigma)),
            ("ACROSS", tiling.across.to_string()),
            ("ITEMS", tiling.items.to_string()),
            ("HELD_ITEMS", self.held_items(tiling).to_string()),
            ("BIN_LANES", self.bin_lanes().to_string()),
            ("STAGES_COMPONENTS", bit(staged_bytes <= STAGING_BYTES)),
            ("MIN_BLOCKS", tiling.min_blocks.to_string()),
            ("HAS_TABLES", bit(self.has_tables)),
            ("IS_BACKWARD", bit(self.pass == Pass::Backward)),
            ("TAIL", TAIL.to_string()),
        ]
    }
}
