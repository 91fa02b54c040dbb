//! Plans, compiles and launches the CUDA kernels.
//!
//! The kernels' sources are embedded, and NVRTC specialises them at first use. The driver and NVRTC
//! are loaded at run time, so building and importing need no CUDA.

mod cache;
mod device;
mod nvrtc;
mod scan;

pub use device::{Address, Device, Launch, Stream};
pub use nvrtc::{Compiled, Program, set_nvrtc_folders};
pub use scan::{covering_programs, plan_backward, plan_forward};

/// Why a kernel could not be run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the CUDA driver library (libcuda) was not found")]
    NoDriver,
    #[error(
        "NVRTC, which compiles the GPU kernels, was not found. Install `jax[cuda13]` or \
         `jax[cuda12]`, or put libnvrtc on the library path"
    )]
    NoNvrtc,
    #[error("NVRTC could not compile {program}: {cause}\n{log}")]
    Compile { program: String, cause: cudarc::nvrtc::result::NvrtcError, log: String },
    #[error("CUDA could not {action}: {cause}")]
    Driver { action: String, cause: cudarc::driver::DriverError },
    #[error("the call needs {0} thread blocks, which is more than CUDA can launch")]
    TooLarge(usize),
}
