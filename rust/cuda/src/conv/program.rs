//! A variant and its tiling, as the macros of `kernels/conv/config.cuh`.

use super::tiling::Tiling;
use super::variant::Variant;
use crate::program::{bit, cuda_type};
use crate::{Pass, Program};

impl Variant {
    pub fn program(&self, tiling: Tiling) -> Program {
        let backward = self.pass == Pass::Backward;
        let defines = vec![
            ("DATA", cuda_type(self.data)),
            ("STATE", cuda_type(self.state)),
            ("POSITION", cuda_type(self.position)),
            ("FILTER", self.taps.to_string()),
            ("BACKWARD", bit(backward)),
            ("SILU", bit(self.silu)),
            ("HAS_SLOPES", bit(self.has_slopes)),
            ("HAS_FLAGS", bit(self.has_flags)),
            ("HAS_TABLES", bit(self.has_tables)),
            ("HAS_CARRY", bit(self.has_carry)),
            ("WANTS_INPUT_GRADIENT", bit(self.wants_input_gradient)),
            ("WANTS_FILTER_GRADIENT", bit(self.wants_filter_gradient)),
            ("BANDS", tiling.bands.to_string()),
            ("WIDTH", tiling.width.to_string()),
            ("STEPS", tiling.steps.to_string()),
            ("MAX_THREADS", tiling.max_threads.to_string()),
            ("MIN_BLOCKS", tiling.min_blocks.to_string()),
        ];
        Program::new(if backward { "conv/backward.cu" } else { "conv/forward.cu" }, defines)
    }
}
