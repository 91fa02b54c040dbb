//! The types of values.

crate::named_enum! {
    /// What a value is computed in. Narrower numbers are widened as they are read.
    Type { Bool "bool", I32 "i32", U32 "u32", I64 "i64", U64 "u64", F32 "f32", F64 "f64" }
}

impl Type {
    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The bytes of a register that holds it.
    pub fn bytes(self) -> usize {
        if matches!(self, Self::I64 | Self::U64 | Self::F64) { 8 } else { 4 }
    }

    /// The most that a constant's bits can be.
    pub(crate) fn largest_bits(self) -> u64 {
        if self == Self::Bool { 1 } else { u64::MAX >> (64 - 8 * self.bytes()) }
    }
}
