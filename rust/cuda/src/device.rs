//! The driver: XLA's stream and context, loaded modules, and launches.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{DriverError, result};

use crate::batch::{Expected, compile_together};
use crate::{Error, Platform, Program};

/// Where an array starts in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub u64);

impl Address {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// What plans and the compiler need to know of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The compute capability, such as 90.
    pub architecture: u32,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The size of the L2 cache.
    pub cache_bytes: usize,
}

impl Device {
    /// The process's first GPU. It needs no context, but XLA must have started the driver.
    pub fn first() -> Result<Self, Error> {
        require_driver()?;
        Self::query(result::device::get(0).map_err(failed("find the device"))?)
    }

    fn query(device: sys::CUdevice) -> Result<Self, Error> {
        // SAFETY: the handle came from the driver.
        let attribute = |name| unsafe { result::device::get_attribute(device, name) };
        let read = |name| attribute(name).map_err(failed("query the device"));
        let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let cache_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        Ok(Self { architecture: (10 * major + minor) as u32, multiprocessors, cache_bytes })
    }
}

static EXPECTED: Expected = Expected::new();

/// One kernel launch, fully planned.
#[derive(Debug)]
pub struct Launch {
    program: Program,
    kernel: String,
    grid: (u32, u32, u32),
    block: (u32, u32, u32),
    /// The kernel's one argument, a struct of 8-byte fields. It may take only the first few.
    arguments: Vec<u64>,
}

impl Launch {
    pub(crate) fn new(
        program: Program,
        kernel: &str,
        grid: [usize; 2],
        block: [usize; 3],
        arguments: Vec<u64>,
    ) -> Result<Self, Error> {
        if i32::try_from(grid[0]).is_err() {
            return Err(Error::TooLarge(grid[0]));
        }
        let [grid, block] =
            [[grid[0], grid[1], 1], block].map(|sizes| sizes.map(|n| n as u32).into());
        Ok(Self { program, kernel: kernel.into(), grid, block, arguments })
    }

    /// Has this launch's kernel compiled alongside the next one that is needed.
    pub fn announce(self) {
        EXPECTED.add(self.program);
    }
}

/// A stream that XLA lends for one call. Its context is current on this thread until it is dropped.
pub struct Stream {
    raw: sys::CUstream,
    context: sys::CUcontext,
}

fn failed(action: &str) -> impl Fn(DriverError) -> Error + '_ {
    move |cause| Error::Driver { action: action.into(), cause }
}

/// Without the driver, cudarc's functions panic.
fn require_driver() -> Result<(), Error> {
    // SAFETY: loading the driver runs only its own initialisers.
    static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    HAS_DRIVER.then_some(()).ok_or(Error::NoDriver)
}

/// The major and minor version of the newest CUDA that the driver supports.
pub fn driver_version() -> Result<(i32, i32), Error> {
    require_driver()?;
    let mut version = 0;
    // SAFETY: the pointer is valid.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .map_err(failed("query the driver"))?;
    Ok((version / 1000, version % 1000 / 10))
}

impl Stream {
    /// # Safety
    /// `raw` must be a `CUstream` that outlives the result, in a context that is never destroyed.
    pub unsafe fn enter(raw: *mut c_void) -> Result<Self, Error> {
        require_driver()?;
        let (raw, mut context) = (raw.cast(), null_mut());
        // SAFETY: the caller vouches for the stream, and so for its context.
        unsafe {
            sys::cuStreamGetCtx(raw, &mut context)
                .result()
                .map_err(failed("find XLA's context"))?;
            sys::cuCtxPushCurrent_v2(context).result().map_err(failed("enter XLA's context"))?;
        }
        Ok(Self { raw, context })
    }

    /// The GPU that the stream runs on.
    pub fn device(&self) -> Result<Device, Error> {
        let mut device = 0;
        // SAFETY: the pointer is valid, and a context is current.
        unsafe { sys::cuCtxGetDevice(&mut device) }.result().map_err(failed("find the device"))?;
        Device::query(device)
    }

    /// Compiles and loads a launch's kernel, unless this context already has it.
    pub fn prepare(&self, launch: &Launch) -> Result<(), Error> {
        self.function(launch).map(drop)
    }

    /// Queues a launch. It neither allocates nor waits, so a graph can capture it.
    ///
    /// # Safety
    /// The launch must have been planned from an unaltered call whose addresses are device
    /// memory of the stated shapes, and which the stream may use until the kernel has run.
    pub unsafe fn launch(&self, launch: &Launch) -> Result<(), Error> {
        let function = self.function(launch)?;
        let mut arguments = [launch.arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the driver copies the argument, which has the kernel's layout. The kernel stays
        // inside the arrays that the caller vouches for.
        unsafe {
            result::launch_kernel(function, launch.grid, launch.block, 0, self.raw, &mut arguments)
        }
        .map_err(|cause| failed(&format!("launch {}", launch.kernel))(cause))
    }

    fn function(&self, launch: &Launch) -> Result<sys::CUfunction, Error> {
        let module = self.module(&launch.program)?;
        let name = CString::new(launch.kernel.as_str()).expect("kernel names hold no NUL");
        // SAFETY: modules are never unloaded.
        unsafe { result::module::get_function(module, name) }.map_err(failed("find a kernel"))
    }

    fn module(&self, program: &Program) -> Result<sys::CUmodule, Error> {
        if let Some(module) = self.loaded(program) {
            return Ok(module);
        }
        // No lock is held while compiling, so that other threads keep launching. Threads that race
        // here load a spare module.
        let (architecture, (driver_major, _)) = (self.device()?.architecture, driver_version()?);
        let others = EXPECTED.take(|other| other != program && self.loaded(other).is_none());
        let (cubin, others) =
            compile_together(program, &others, Platform { architecture, driver_major })?;
        let module = self.load(program, &cubin)?;
        for (other, cubin) in others {
            // One that fails to load reports its error when it is needed itself.
            let _ = self.load(other, &cubin);
        }
        Ok(module)
    }

    fn loaded(&self, program: &Program) -> Option<sys::CUmodule> {
        Some(*modules().get(&(self.context as usize))?.get(program)? as _)
    }

    fn load(&self, program: &Program, cubin: &[u8]) -> Result<sys::CUmodule, Error> {
        // SAFETY: the image is a whole cubin, fresh from NVRTC or checked against its checksum.
        let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) };
        let module = module.map_err(failed("load a compiled kernel"))? as usize;
        let context = self.context as usize;
        Ok(*modules().entry(context).or_default().entry(program.clone()).or_insert(module) as _)
    }
}

/// Handles as addresses, which threads may share: by context, then by program.
type Modules = HashMap<usize, HashMap<Program, usize>>;

fn modules() -> MutexGuard<'static, Modules> {
    static MODULES: LazyLock<Mutex<Modules>> = LazyLock::new(Mutex::default);
    MODULES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread, which a `Stream` cannot leave.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut self.context) };
    }
}
