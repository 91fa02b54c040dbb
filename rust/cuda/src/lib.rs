//! Plans, compiles and launches the CUDA kernels.
//!
//! The kernels' sources are embedded, and NVRTC specialises them at first use. The driver and NVRTC
//! are loaded at run time, so building and importing need no CUDA.

mod arguments;
mod batch;
mod cache;
mod compilers;
mod conv;
mod device;
mod driver;
mod fill;
mod launch;
mod layout;
mod library;
mod modules;
mod nvrtc;
mod potential;
mod program;
#[cfg(feature = "samples")]
mod samples;
mod scan;
mod selective;
mod sum_rows;

pub use arguments::Address;
pub use cache::{cache_fault, cache_folder};
pub use compilers::{Platform, set_nvrtc_folders};
pub use conv::{plan_conv_backward, plan_conv_forward};
pub use device::{Device, Stream, announce, driver_version};
#[cfg(feature = "samples")]
pub use fill::fill;
pub use launch::Launch;
pub use nvrtc::Nvrtc;
pub use potential::{plan_potential_backward, plan_potential_forward, room as potential_room};
pub use program::Program;
#[cfg(feature = "samples")]
pub use samples::covering_programs;
pub use scan::{plan_scan_backward, plan_scan_forward, scratch_rate};
pub use selective::{chunks as selective_chunks, plan_selective_backward, plan_selective_forward};

const WARP_SIZE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Forward,
    Backward,
}

impl Pass {
    fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
        }
    }
}

/// The numbers with which `benchmarks/tune.py` overrides a plan.
#[cfg(feature = "tuning")]
fn forced_plan<const N: usize>() -> Option<[usize; N]> {
    let text = std::env::var("JAX_EXT_TILING").ok()?;
    let numbers: Vec<usize> = text.split(',').map(|n| n.parse().expect("a number")).collect();
    Some(numbers.try_into().expect("a number for each field"))
}

/// Why a kernel could not be run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the CUDA driver library (libcuda.so.1) was not found")]
    NoDriver,
    #[error("no NVRTC was found that can compile the kernels for sm_{architecture}. {advice}")]
    NoNvrtc { architecture: u32, advice: String },
    #[error(
        "This GPU is sm_{0}, and the kernels need sm_{oldest} or later. Pass `implementation=\"xla\"` \
         to run in plain JAX.",
        oldest = compilers::OLDEST_ARCHITECTURE
    )]
    TooOld(u32),
    #[error("NVRTC could not compile {program}: {cause}")]
    Compile { program: &'static str, cause: String },
    #[error("CUDA could not {action}: {cause}")]
    Driver { action: String, cause: String },
    #[error("the call needs {0} thread blocks, which is more than CUDA can launch")]
    TooLarge(usize),
    #[error("JAX_EXT_CACHE_MB must be a whole number of megabytes, got {0:?}")]
    CacheLimit(std::ffi::OsString),
}
