//! The driver, NVRTC and the kernel cache, as the self-check sees them. Needs no GPU.

use std::path::{Path, PathBuf};

use jax_ext_cuda::{Error, Platform};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub fn raised(error: Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Names the folders in which to look for NVRTC, best first, with `None` for the loader's path.
#[pyfunction]
pub fn set_nvrtc_folders(folders: Vec<Option<PathBuf>>) {
    jax_ext_cuda::set_nvrtc_folders(folders.into_iter().map(Option::unwrap_or_default).collect());
}

/// Where compiled kernels are kept.
#[pyfunction]
pub fn cache_folder() -> Option<PathBuf> {
    jax_ext_cuda::cache_folder()
}

/// Why they could not be kept in `folder`, if there is a reason.
#[pyfunction]
pub fn cache_fault(folder: PathBuf) -> Option<&'static str> {
    jax_ext_cuda::cache_fault(&folder)
}

/// The newest version of CUDA that the driver supports.
#[pyfunction]
pub fn driver_version() -> PyResult<(i32, i32)> {
    jax_ext_cuda::driver_version().map_err(raised)
}

/// The full version and the path of the NVRTC that serves such a GPU and driver.
#[pyfunction]
pub fn nvrtc(architecture: u32, driver_major: i32) -> PyResult<((i32, i32, u32), &'static Path)> {
    let (nvrtc, _) = Platform { architecture, driver_major }.compiler().map_err(raised)?;
    Ok(((nvrtc.version.0, nvrtc.version.1, nvrtc.build), &nvrtc.path))
}
