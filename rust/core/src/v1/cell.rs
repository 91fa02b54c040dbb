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
    LinearScan,
    /// A linear scan whose gate is a parameter.
    ConstantScan,
    ForgetMult,
    QrnnFoPool,
    QrnnFPool,
    SruIdentity,
    SruTanh,
    MinGru,
    MinGruPositive,
    RgLru,
}

/// Operands by name, with how many values each holds for one channel at one step. Several lie in
/// blocks, side by side along the last axis.
pub type Inputs = &'static [(&'static str, usize)];

/// How a cell is called.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// The cell's name in FFI calls and profiles.
    pub name: &'static str,
    /// The operands that have values at each step.
    pub inputs: Inputs,
    /// The operands that have one value for each channel. One that is left out is 0.
    pub params: &'static [&'static str],
    /// Whether it takes a zoneout mask.
    pub takes_mask: bool,
}

/// The number of blocks in all of `inputs`.
pub fn count_blocks(inputs: Inputs) -> usize {
    inputs.iter().map(|(_, blocks)| blocks).sum()
}

impl Cell {
    /// Every cell.
    pub const ALL: [Self; 12] = [
        Self::IndRnnRelu,
        Self::IndRnnTanh,
        Self::LinearScan,
        Self::ConstantScan,
        Self::ForgetMult,
        Self::QrnnFoPool,
        Self::QrnnFPool,
        Self::SruIdentity,
        Self::SruTanh,
        Self::MinGru,
        Self::MinGruPositive,
        Self::RgLru,
    ];

    /// The cell that an FFI call names.
    pub fn named(name: &str) -> Result<Self, InvalidCall> {
        let name_of = |cell: Self| cell.signature().name;
        (Self::ALL.into_iter().find(|&cell| name_of(cell) == name)).ok_or_else(|| {
            invalid!("cell must be one of {:?}, got {name:?}", Self::ALL.map(name_of))
        })
    }

    /// The cell's name and operands.
    pub fn signature(self) -> Signature {
        let of = |name, inputs, params, takes_mask| Signature { name, inputs, params, takes_mask };
        let sru = |name| {
            of(name, &[("gates", 3), ("skip", 1)], &["v_f", "v_r", "bias_f", "bias_r"], false)
        };
        match self {
            Self::IndRnnRelu => of("indrnn_relu", &[("x", 1)], &["u", "bias"], true),
            Self::IndRnnTanh => of("indrnn_tanh", &[("x", 1)], &["u", "bias"], true),
            Self::LinearScan => of("linear_scan", &[("a", 1), ("b", 1)], &[], false),
            Self::ConstantScan => of("constant_scan", &[("b", 1)], &["a"], false),
            Self::ForgetMult => of("forget_mult", &[("x", 1), ("f", 1)], &[], false),
            Self::QrnnFoPool => of("qrnn_fo_pool", &[("gates", 3)], &[], true),
            Self::QrnnFPool => of("qrnn_f_pool", &[("gates", 2)], &[], true),
            Self::SruIdentity => sru("sru_identity"),
            Self::SruTanh => sru("sru_tanh"),
            Self::MinGru => of("min_gru", &[("gates", 2)], &[], false),
            Self::MinGruPositive => of("min_gru_positive", &[("gates", 2)], &[], false),
            Self::RgLru => of("rg_lru", &[("x", 1), ("gates", 2)], &["rate"], false),
        }
    }

    /// The types that its arithmetic can run in.
    pub fn state_dtypes(self) -> &'static [DType] {
        match self {
            Self::LinearScan | Self::ConstantScan => {
                &[DType::F32, DType::F64, DType::C64, DType::C128]
            }
            _ => DType::REAL_STATES,
        }
    }

    /// Whether a step's slope in the state is an operand as given, and not a rounded function of one.
    pub fn has_exact_slopes(self) -> bool {
        matches!(self, Self::LinearScan | Self::ConstantScan | Self::IndRnnRelu)
    }

    /// Whether a step is a few sums and products, with no exponential.
    pub fn is_cheap(self) -> bool {
        matches!(self, Self::IndRnnRelu | Self::LinearScan | Self::ConstantScan | Self::ForgetMult)
    }

    /// Whether it computes gates, which takes more time and registers than the step itself.
    pub fn is_gated(self) -> bool {
        !self.is_cheap() && !matches!(self, Self::IndRnnTanh)
    }

    /// The inputs that the backward pass needs as well as the states. They are the first few.
    pub fn backward_inputs(self, mask: MaskKind) -> Inputs {
        let inputs = self.signature().inputs;
        match self {
            Self::IndRnnRelu | Self::IndRnnTanh if mask != MaskKind::Fractional => &[],
            Self::ConstantScan => &[],
            Self::LinearScan => &inputs[..1],
            _ => inputs,
        }
    }

    /// How many numbers describe a run of forward steps, if steps compose in closed form at all.
    /// Those that do can run parallel in time.
    pub fn map_size(self, mask: MaskKind) -> Option<usize> {
        match self {
            Self::IndRnnRelu => (mask != MaskKind::Fractional).then_some(4),
            Self::IndRnnTanh | Self::SruIdentity | Self::SruTanh => None,
            _ => Some(2),
        }
    }
}
