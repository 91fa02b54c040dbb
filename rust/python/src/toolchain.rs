//! The driver, NVRTC and the kernel cache, as the self-check and the tests see them. Needs no GPU.

use std::path::{Path, PathBuf};

use jax_ext_cuda::{Error, Platform, Program, covering_programs};
use pyo3::exceptions::{PyIndexError, PyRuntimeError};
use pyo3::prelude::*;

fn raised(error: Error) -> PyErr {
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

/// The version and the path of the NVRTC that serves such a GPU and driver.
#[pyfunction]
pub fn nvrtc(architecture: u32, driver_major: i32) -> PyResult<((i32, i32), &'static Path)> {
    let nvrtc = Platform { architecture, driver_major }.compiler().map_err(raised)?;
    Ok((nvrtc.version, &nvrtc.path))
}

/// Describes a set of kernel variants that has every possible pair of options.
#[pyfunction]
pub fn covering_kernels() -> Vec<String> {
    covering_programs().iter().map(|program| format!("{program:?}")).collect()
}

/// Other Python threads run meanwhile, as they do when XLA has a kernel compiled.
fn with_covering_kernel<T: Send>(
    py: Python<'_>,
    index: usize,
    work: impl FnOnce(&Program) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let program = covering_programs().get(index).ok_or_else(|| PyIndexError::new_err(index))?;
    py.detach(|| work(program)).map_err(raised)
}

/// Compiles one of the covering kernels afresh, and returns the compiler's report.
#[pyfunction]
pub fn covering_report(
    py: Python<'_>,
    index: usize,
    architecture: u32,
    driver_major: i32,
) -> PyResult<String> {
    with_covering_kernel(py, index, |kernel| kernel.report(Platform { architecture, driver_major }))
}

/// One of the covering kernels as a launch would get it, through the disk cache.
#[pyfunction]
pub fn covering_cubin(
    py: Python<'_>,
    index: usize,
    architecture: u32,
    driver_major: i32,
) -> PyResult<Vec<u8>> {
    with_covering_kernel(py, index, |kernel| kernel.cubin(Platform { architecture, driver_major }))
}
