//! `jax_ext._native`: the XLA handlers as capsules, and the hooks that tests need.

mod decode;
mod handlers;
mod targets;

use std::path::PathBuf;

use pyo3::exceptions::{PyIndexError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use xla_ffi::Handler;

use handlers::{Cpu, Cuda, Target};
use targets::{
    ConvBackward, ConvForward, PotentialBackward, PotentialForward, ScanBackward, ScanForward,
};

fn capsule<H: Handler>(py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
    let (pointer, name) = (xla_ffi::entry_point::<H>(), c"xla._CUSTOM_CALL_TARGET");
    // SAFETY: the pointer is a function in this library, which Python never unloads.
    unsafe { PyCapsule::new_with_pointer(py, pointer, name) }
}

type Handlers<'py> = (&'static str, Bound<'py, PyCapsule>, Bound<'py, PyCapsule>);

fn handlers_of<T: Target>(py: Python<'_>) -> PyResult<Handlers<'_>> {
    Ok((T::NAME, capsule::<Cpu<T>>(py)?, capsule::<Cuda<T>>(py)?))
}

/// Each target's name, its CPU handler and its CUDA handler.
#[pyfunction]
#[pyo3(name = "targets")]
fn list_targets(py: Python<'_>) -> PyResult<Vec<Handlers<'_>>> {
    Ok(vec![
        handlers_of::<ScanForward>(py)?,
        handlers_of::<ScanBackward>(py)?,
        handlers_of::<ConvForward>(py)?,
        handlers_of::<ConvBackward>(py)?,
        handlers_of::<PotentialForward>(py)?,
        handlers_of::<PotentialBackward>(py)?,
    ])
}

/// Names folders off the loader's path in which to look for NVRTC.
#[pyfunction]
fn set_nvrtc_folders(folders: Vec<PathBuf>) {
    jax_ext_cuda::set_nvrtc_folders(folders);
}

/// Constant expressions over XLA's header, each with the value that the handlers rely on.
#[pyfunction]
fn abi_facts() -> Vec<(&'static str, usize)> {
    xla_ffi::abi_facts()
}

/// Describes a set of kernel variants that has every possible pair of options.
#[pyfunction]
fn covering_kernels() -> Vec<String> {
    jax_ext_cuda::covering_programs().iter().map(|program| format!("{program:?}")).collect()
}

/// Compiles one of the covering kernels, without a GPU, and returns the compiler's report.
#[pyfunction]
fn compile_covering_kernel(py: Python<'_>, index: usize, architecture: u32) -> PyResult<String> {
    let programs = jax_ext_cuda::covering_programs();
    let program = programs.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
    let compiled = py.detach(|| program.compile(architecture));
    compiled
        .map(|compiled| compiled.log)
        .map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        abi_facts, compile_covering_kernel, covering_kernels, list_targets, set_nvrtc_folders,
    };
}
