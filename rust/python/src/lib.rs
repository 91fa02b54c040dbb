//! `jax_ext._native`: the XLA handlers as capsules, and a view of the CUDA toolchain.

mod analysis;
mod decode;
mod handlers;
mod limits;
mod plans;
mod targets;
#[cfg(feature = "testing")]
mod testing;
mod toolchain;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use xla_ffi::Handler;

use handlers::{Cpu, Cuda, Target};
use targets::{
    ConvBackward, ConvForward, PotentialBackward, PotentialForward, ScanBackward, ScanBackwardV1,
    ScanForward, ScanForwardV1, SelectiveBackward, SelectiveForward,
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
        handlers_of::<ScanForwardV1>(py)?,
        handlers_of::<ScanBackwardV1>(py)?,
        handlers_of::<ConvForward>(py)?,
        handlers_of::<ConvBackward>(py)?,
        handlers_of::<PotentialForward>(py)?,
        handlers_of::<PotentialBackward>(py)?,
        handlers_of::<SelectiveForward>(py)?,
        handlers_of::<SelectiveBackward>(py)?,
    ])
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::analysis::Analysis;
    #[pymodule_export]
    use super::list_targets;
    #[cfg(feature = "testing")]
    #[pymodule_export]
    use super::testing::testing;
    #[pymodule_export]
    use super::toolchain::{cache_fault, cache_folder, driver_version, nvrtc, set_nvrtc_folders};

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::limits::add_to(module)
    }
}
