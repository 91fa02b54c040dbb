//! Arrays, and lists of them by name.

use std::fmt;

use crate::{InvalidCall, invalid};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    /// The types that data may have.
    pub const FLOATS: [Self; 4] = [Self::F16, Self::BF16, Self::F32, Self::F64];

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A dense row-major array.
#[derive(Clone, Debug)]
pub struct Array<Memory> {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The back end's handle on the contents.
    pub memory: Memory,
}

impl<Memory> Array<Memory> {
    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The distance in bytes between neighbours along `axis`, or 0 if that axis broadcasts.
    pub fn stride(&self, axis: usize) -> usize {
        if self.shape[axis] == 1 {
            return 0;
        }
        self.shape[axis + 1..].iter().product::<usize>() * self.dtype.size()
    }
}

/// A call's operands or results. Taking one removes it, so that leftovers can be refused.
#[derive(Debug)]
pub struct Named<'a, Memory> {
    role: &'static str,
    arrays: Vec<(&'a str, Array<Memory>)>,
}

impl<'a, Memory> Named<'a, Memory> {
    /// Pairs `arrays` with the space-separated `names`. `role` is "operand" or "result".
    pub fn new(
        role: &'static str,
        names: &'a str,
        arrays: Vec<Array<Memory>>,
    ) -> Result<Self, InvalidCall> {
        let (expected, count) = (names.split_whitespace().count(), arrays.len());
        if expected != count {
            return Err(invalid!("expected {expected} {role}s ({names}), got {count}"));
        }
        Ok(Self { role, arrays: names.split_whitespace().zip(arrays).collect() })
    }

    pub(crate) fn peek(&self, name: &str) -> Result<&Array<Memory>, InvalidCall> {
        let index = self.position(name).ok_or_else(|| self.missing(name))?;
        Ok(&self.arrays[index].1)
    }

    pub(crate) fn optional(
        &mut self,
        name: &str,
        expected: &Expected<'_>,
    ) -> Result<Option<Array<Memory>>, InvalidCall> {
        let Some(index) = self.position(name) else { return Ok(None) };
        let array = self.arrays.swap_remove(index).1;
        match expected.objection(&array) {
            Some(objection) => Err(invalid!("{} `{name}` {objection}", self.role)),
            None => Ok(Some(array)),
        }
    }

    pub(crate) fn required(
        &mut self,
        name: &str,
        expected: &Expected<'_>,
    ) -> Result<Array<Memory>, InvalidCall> {
        self.optional(name, expected)?.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn finish(self) -> Result<(), InvalidCall> {
        match self.arrays.first() {
            Some((name, _)) => Err(invalid!("{} `{name}` is unexpected or repeated", self.role)),
            None => Ok(()),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.arrays.iter().position(|(key, _)| *key == name)
    }

    fn missing(&self, name: &str) -> InvalidCall {
        invalid!("{} `{name}` is missing", self.role)
    }
}

/// The dtypes and shapes that an array may have.
pub(crate) struct Expected<'a> {
    pub dtypes: &'a [DType],
    pub shape: Vec<usize>,
    /// How many leading axes may have size 1 instead.
    pub broadcast_axes: usize,
}

impl Expected<'_> {
    fn objection<Memory>(&self, array: &Array<Memory>) -> Option<String> {
        if !self.dtypes.contains(&array.dtype) {
            let names: Vec<_> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
            return Some(format!("must have dtype {}, got {}", names.join(" or "), array.dtype));
        }
        let fits = |axis: usize| {
            let size = array.shape[axis];
            size == self.shape[axis] || (size == 1 && axis < self.broadcast_axes)
        };
        if array.shape.len() == self.shape.len() && (0..self.shape.len()).all(fits) {
            return None;
        }
        let leeway = match self.broadcast_axes {
            0 => String::new(),
            axes => format!(", or 1 on any of its first {axes} axes"),
        };
        Some(format!("must have shape {:?}{leeway}, got {:?}", self.shape, array.shape))
    }
}
