//! Arrays, and lists of them by name.

use std::fmt;

use crate::{InvalidCall, invalid};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I32,
    I64,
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
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The type called `name`, if arithmetic on `data` can run in it.
    pub(crate) fn for_arithmetic(name: &str, data: Self) -> Result<Self, InvalidCall> {
        let state = ([Self::F32, Self::F64].into_iter().find(|dtype| dtype.name() == name))
            .ok_or_else(|| invalid!("state_dtype must be float32 or float64, got {name:?}"))?;
        if !Self::FLOATS.contains(&data) || data.size() > state.size() {
            return Err(invalid!("data must be floats no wider than {state}, got {data}"));
        }
        Ok(state)
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I64 => "int64",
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

    /// The size in bytes.
    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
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

    /// An array that is not `allowed` stays behind, to be refused with the leftovers.
    pub(crate) fn optional_if(
        &mut self,
        allowed: bool,
        name: &str,
        expected: &Expected<'_>,
    ) -> Result<Option<Array<Memory>>, InvalidCall> {
        if allowed { self.optional(name, expected) } else { Ok(None) }
    }

    pub(crate) fn required(
        &mut self,
        name: &str,
        expected: &Expected<'_>,
    ) -> Result<Array<Memory>, InvalidCall> {
        self.optional(name, expected)?.ok_or_else(|| self.missing(name))
    }

    /// A later version may ask for more scratch, so a call may bring more than the `least` needed.
    pub(crate) fn scratch(
        &mut self,
        dtype: DType,
        least: usize,
    ) -> Result<Array<Memory>, InvalidCall> {
        let shape = vec![self.peek("scratch")?.size().max(least)];
        self.required("scratch", &Expected::exactly(&[dtype], shape))
    }

    /// `shape`, with each of `axes` that has size 1 grown to the size that some array has there.
    pub(crate) fn broadcast_shape(
        &self,
        shape: &[usize],
        axes: impl Iterator<Item = usize>,
    ) -> Result<Vec<usize>, InvalidCall> {
        let mut grown = shape.to_vec();
        for axis in axes.filter(|&axis| shape[axis] == 1) {
            let mut sizes = self.arrays.iter().filter_map(|(_, array)| array.shape.get(axis));
            grown[axis] = sizes.find(|&&size| size != 1).copied().unwrap_or(1);
        }
        match grown.iter().try_fold(8isize, |bytes, &size| bytes.checked_mul(size as isize)) {
            Some(_) => Ok(grown),
            None => Err(invalid!("the {}s broadcast to {grown:?}, which is too large", self.role)),
        }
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

    pub(crate) fn missing(&self, name: &str) -> InvalidCall {
        invalid!("{} `{name}` is missing", self.role)
    }
}

/// The dtypes and shapes that an array may have.
pub(crate) struct Expected<'a> {
    pub dtypes: &'a [DType],
    pub shape: Vec<usize>,
    /// The axes that may have size 1 instead.
    pub broadcast_axes: Vec<usize>,
}

impl<'a> Expected<'a> {
    pub fn exactly(dtypes: &'a [DType], shape: Vec<usize>) -> Self {
        Self { dtypes, shape, broadcast_axes: Vec::new() }
    }

    fn objection<Memory>(&self, array: &Array<Memory>) -> Option<String> {
        if !self.dtypes.contains(&array.dtype) {
            let names: Vec<_> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
            return Some(format!("must have dtype {}, got {}", names.join(" or "), array.dtype));
        }
        let fits = |axis: usize| {
            let size = array.shape[axis];
            size == self.shape[axis] || (size == 1 && self.broadcast_axes.contains(&axis))
        };
        if array.shape.len() == self.shape.len() && (0..self.shape.len()).all(fits) {
            return None;
        }
        let leeway = match &self.broadcast_axes[..] {
            [] => String::new(),
            axes => format!(", or 1 on any of the axes {axes:?}"),
        };
        Some(format!("must have shape {:?}{leeway}, got {:?}", self.shape, array.shape))
    }
}
