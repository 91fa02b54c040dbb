//! Element types.

use std::fmt;

use crate::{InvalidCall, invalid};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl DType {
    /// The types that real data may have.
    pub const FLOATS: [Self; 4] = [Self::F16, Self::BF16, Self::F32, Self::F64];
    /// The types that real arithmetic may run in.
    pub(crate) const REAL_STATES: &[Self] = &[Self::F32, Self::F64];

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// The real numbers in one element.
    pub fn parts(self) -> usize {
        if matches!(self, Self::C64 | Self::C128) { 2 } else { 1 }
    }

    /// The type of those real numbers.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            _ => self,
        }
    }

    /// The one of `options` that is called `name`, if arithmetic on `data` can run in it.
    pub(crate) fn for_arithmetic(
        name: &str,
        options: &[Self],
        data: Self,
    ) -> Result<Self, InvalidCall> {
        let state = (options.iter().copied().find(|dtype| dtype.name() == name))
            .ok_or_else(|| invalid!("state_dtype must be {}, got {name:?}", Self::list(options)))?;
        let (kind, dtypes): (_, &[_]) = match state.parts() {
            1 => ("floats", &Self::FLOATS),
            _ => ("complex and", &[Self::C64, Self::C128]),
        };
        if !dtypes.contains(&data) || data.size() > state.size() {
            return Err(invalid!("data must be {kind} no wider than {state}, got {data}"));
        }
        Ok(state)
    }

    pub(crate) fn list(options: &[Self]) -> String {
        let distinct =
            options.iter().enumerate().filter(|(at, each)| !options[..*at].contains(each));
        distinct.map(|(_, dtype)| dtype.name()).collect::<Vec<_>>().join(" or ")
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::U32 => "uint32",
            Self::I64 => "int64",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
