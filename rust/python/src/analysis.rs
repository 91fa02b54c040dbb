//! What Python needs to know of a cell program, to size a call's arrays and to explain it.

use std::sync::Arc;

use jax_ext_core::DType;
use jax_ext_ir::{Cell, Direction, Variation};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A verified program.
#[pyclass(frozen)]
pub struct Analysis(Arc<Cell>);

#[pymethods]
impl Analysis {
    #[new]
    fn new(program: &str, backward: bool, has_flags: bool, has_inits: bool) -> PyResult<Self> {
        let direction = if backward { Direction::Backward } else { Direction::Forward };
        let cell = Cell::compile(
            program,
            Variation { has_flags, has_inits, ..Variation::plain(direction) },
        );
        cell.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// The dtype of sums and of scratch.
    #[getter]
    fn state_dtype(&self) -> &'static str {
        DType::holding(self.0.real()).name()
    }

    /// Every how many steps a forward pass should save its states. A symbolic size is `None`.
    fn interval(&self, length: Option<usize>, stride: Option<usize>) -> usize {
        self.0.interval(length, stride)
    }

    /// See [`jax_ext_cuda::scratch_rate`].
    fn scratch_rate(&self, sums: usize, data_bytes: usize) -> Option<(usize, usize)> {
        jax_ext_cuda::scratch_rate(&self.0, sums, data_bytes)
    }

    /// Whether what it carries is an affine function of what it was handed, with no clamp.
    #[getter]
    fn is_affine(&self) -> bool {
        self.0.composition.as_ref().is_ok_and(|composition| !composition.clamps)
    }

    /// Why it does not compose, if it does not.
    #[getter]
    fn obstacle(&self) -> Option<&str> {
        self.0.composition.as_ref().err().map(String::as_str)
    }

    /// The generated source.
    #[getter]
    fn cuda(&self) -> String {
        self.0.cuda().to_string()
    }
}
