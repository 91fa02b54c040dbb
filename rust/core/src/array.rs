//! Arrays, and lists of them by name.

use crate::{DType, InvalidCall, invalid};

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

    pub(crate) fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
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
            return Some(format!(
                "must have dtype {}, got {}",
                DType::list(self.dtypes),
                array.dtype
            ));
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
