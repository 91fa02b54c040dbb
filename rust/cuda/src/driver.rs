//! The driver's functions, with cudarc's types and signatures, in the library that JAX uses.
//!
//! cudarc's own would open `libcuda.so`, which may be a toolkit's stub. They also return a Rust enum,
//! so a newer driver's error code would be undefined behaviour.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null;
use std::sync::LazyLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUfunction, CUgraph, CUgraphEdgeData,
    CUgraphNode, CUhostFn, CUmodule, CUresult, CUstream, CUstreamCaptureStatus, CUuserObject,
};
use libloading::Library;

use crate::library::{describe, open_for_good};

/// Any `CUresult`, whether or not cudarc knows it.
type Status = c_uint;

/// XLA opens it by this name, so the loader answers with the one that XLA has.
static LIBRARY: LazyLock<Result<&Library, String>> =
    LazyLock::new(|| open_for_good(Path::new("libcuda.so.1")));

/// # Safety
/// `F` must be the type of the driver's function of that name.
unsafe fn find<F: Copy>(name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { LIBRARY.clone()?.get(name) }.map(|symbol| *symbol).map_err(|error| describe(&error))
}

/// Each is looked up at its first call, so an older driver may lack those that it is never asked for.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As `cuda.h` says.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub unsafe fn $name($($argument: $type),*) -> Result<(), String> {
            const _AS_IN_CUDARC: unsafe fn($($type),*) -> CUresult = sys::$name;
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            static FUNCTION: LazyLock<Result<Function, String>> = LazyLock::new(|| {
                // SAFETY: the constant above compiles only if these are the function's parameters.
                unsafe { find(stringify!($name)) }
            });
            let function = FUNCTION.clone()?;
            // SAFETY: the caller vouches for the arguments.
            check(unsafe { function($($argument),*) })
        }
    )*};
}

functions! {
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, name: CUdevice_attribute, device: CUdevice);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuStreamGetCaptureInfo_v3(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode, edges: *mut *const CUgraphEdgeData, count: *mut usize
    );
    cuUserObjectCreate(
        object: *mut CUuserObject, held: *mut c_void, release: CUhostFn, count: c_uint, flags: c_uint
    );
    cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: c_uint, flags: c_uint);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}

pub fn is_present() -> bool {
    LIBRARY.is_ok()
}

fn check(status: Status) -> Result<(), String> {
    if status == CUresult::CUDA_SUCCESS as Status {
        return Ok(());
    }
    Err(words_for(status).unwrap_or_else(|| format!("error {status}")))
}

/// The driver's own name and description of a status.
fn words_for(status: Status) -> Option<String> {
    type Ask = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    let [name, meaning] = ["cuGetErrorName", "cuGetErrorString"].map(|function| {
        let mut text = null();
        // SAFETY: both have this type, and give a static string, or null for an unknown status.
        unsafe {
            find::<Ask>(function).ok()?(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    });
    Some(format!("{} ({})", name?, meaning?))
}
