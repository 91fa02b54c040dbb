//! The recurrences that the scan engines run.

use crate::{DType, InvalidCall, invalid};

/// What a call's zoneout mask can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MaskKind {
    /// There is no mask: every step takes the new state.
    None,
    /// Bools: a step takes the new state or keeps the old.
    Binary,
    /// Floats: a step blends the two.
    Fractional,
}

impl MaskKind {
    /// The kind of a mask that has this dtype.
    pub fn of(dtype: Option<DType>) -> Self {
        match dtype {
            None => Self::None,
            Some(DType::Bool) => Self::Binary,
            Some(_) => Self::Fractional,
        }
    }
}

/// One element-wise recurrence. Each back end holds its arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Cell {
    IndRnnRelu,
    IndRnnTanh,
}

impl Cell {
    /// Every cell.
    pub const ALL: [Self; 2] = [Self::IndRnnRelu, Self::IndRnnTanh];

    /// The cell that an FFI call names.
    pub fn named(name: &str) -> Result<Self, InvalidCall> {
        (Self::ALL.into_iter().find(|cell| cell.name() == name)).ok_or_else(|| {
            invalid!("cell must be one of {:?}, got {name:?}", Self::ALL.map(Self::name))
        })
    }

    /// The cell's name in FFI calls and profiles.
    pub fn name(self) -> &'static str {
        match self {
            Self::IndRnnRelu => "indrnn_relu",
            Self::IndRnnTanh => "indrnn_tanh",
        }
    }

    /// The operands that have a value at each step.
    pub fn inputs(self) -> &'static [&'static str] {
        match self {
            Self::IndRnnRelu | Self::IndRnnTanh => &["x"],
        }
    }

    /// The operands that have one value for each channel. One that is left out is 0.
    pub fn params(self) -> &'static [&'static str] {
        match self {
            Self::IndRnnRelu | Self::IndRnnTanh => &["u", "bias"],
        }
    }

    /// Whether the backward pass needs the inputs as well as the states.
    pub fn backward_reads_inputs(self, mask: MaskKind) -> bool {
        match self {
            Self::IndRnnRelu | Self::IndRnnTanh => mask == MaskKind::Fractional,
        }
    }

    /// Whether forward steps compose in closed form, so that they can run parallel in time.
    pub fn composes(self, mask: MaskKind) -> bool {
        match self {
            Self::IndRnnRelu => mask != MaskKind::Fractional,
            Self::IndRnnTanh => false,
        }
    }
}
