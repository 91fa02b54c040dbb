//! Lets the tests compile sample kernels, and launch one on a mock driver. A release does not have it.

#[pyo3::pymodule]
pub mod testing {
    use jax_ext_cuda::{
        Address, Device, Error, Platform, Program, Stream, covering_programs, fill,
    };
    use pyo3::exceptions::PyIndexError;
    use pyo3::prelude::*;

    use crate::toolchain::raised;

    /// Describes a set of kernels that has every possible pair of options.
    #[pyfunction]
    fn kernels() -> Vec<String> {
        covering_programs().iter().map(|program| format!("{program:?}")).collect()
    }

    /// Compiles one of them afresh, and returns the compiler's report.
    #[pyfunction]
    fn report(
        py: Python<'_>,
        index: usize,
        architecture: u32,
        driver_major: i32,
    ) -> PyResult<String> {
        with_kernel(py, index, |kernel| kernel.report(Platform { architecture, driver_major }))
    }

    /// One of them as a launch would get it, through the disk cache.
    #[pyfunction]
    fn cubin(
        py: Python<'_>,
        index: usize,
        architecture: u32,
        driver_major: i32,
    ) -> PyResult<Vec<u8>> {
        with_kernel(py, index, |kernel| kernel.cubin(Platform { architecture, driver_major }))
    }

    /// Clears `bytes` at `place`, by way of every call to the driver that a handler makes.
    ///
    /// # Safety
    /// `stream` and `place` must be a stream and that much memory of the driver's.
    #[pyfunction]
    unsafe fn clear(stream: usize, place: usize, bytes: usize) -> PyResult<()> {
        let launch = fill(Address::of_buffer(0, place), bytes, 0).map_err(raised)?;
        Device::first().map_err(raised)?;
        // SAFETY: the caller vouches for both.
        unsafe { Stream::enter(stream as _).and_then(|stream| stream.launch(&launch, &[place])) }
            .map_err(raised)
    }

    /// Other Python threads run meanwhile, as they do when XLA has a kernel compiled.
    fn with_kernel<T: Send>(
        py: Python<'_>,
        index: usize,
        work: impl FnOnce(&Program) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let program = covering_programs().get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        py.detach(|| work(program)).map_err(raised)
    }
}
