//! What a convolution kernel is compiled for.

use jax_ext_core::DType;

use crate::Pass;

/// What a call itself fixes of a kernel's code. Other sizes, strides and direction are run-time values.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub pass: Pass,
    pub data: DType,
    pub state: DType,
    /// The dtype of `first_step`.
    pub position: DType,
    pub taps: usize,
    pub silu: bool,
    pub has_slopes: bool,
    pub has_flags: bool,
    pub has_tables: bool,
    pub has_carry: bool,
    pub wants_input_gradient: bool,
    pub wants_filter_gradient: bool,
}

impl Variant {
    pub fn kernel(&self) -> String {
        format!("conv_{}", self.pass.name())
    }

    /// Whether the pass works SiLU's slopes out from the inputs.
    pub fn recomputes(&self) -> bool {
        self.pass == Pass::Backward && self.silu && !self.has_slopes
    }
}
