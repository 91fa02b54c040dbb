//! The arrays of a sample call, which have no memory.

use jax_ext_core::{Array, DType, FrameOptions, Named};

use crate::Address;

#[derive(Default)]
pub struct Arrays {
    names: String,
    arrays: Vec<Array<Address>>,
}

impl Arrays {
    pub fn with(mut self, name: &str, dtype: DType, shape: &[usize]) -> Self {
        self.names += &format!("{name} ");
        self.arrays.push(Array { dtype, shape: shape.into(), memory: Address::of_buffer(0, 0) });
        self
    }

    pub fn with_if(self, is_given: bool, name: &str, dtype: DType, shape: &[usize]) -> Self {
        if is_given { self.with(name, dtype, shape) } else { self }
    }

    /// Flags from level 1, and entries too at level 2.
    pub fn with_flags(self, level: usize, shape: &[usize]) -> Self {
        self.with_if(level > 0, "flags", DType::U8, shape).with_if(
            level > 1,
            "entries",
            DType::I32,
            shape,
        )
    }

    pub fn with_scratch(self, dtype: DType) -> Self {
        self.with("scratch", dtype, &[1 << 26])
    }

    pub fn named(&self) -> Named<'_, Address> {
        Named::new("array", &self.names, self.arrays.clone()).expect("each has a name")
    }
}

pub fn frame(state: DType, time_axis: usize) -> FrameOptions<'static> {
    FrameOptions { state_dtype: state.name(), time_axis, reverse: false }
}
