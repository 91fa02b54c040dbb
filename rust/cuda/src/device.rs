//! XLA's stream and context, loaded modules, and launches.

use std::collections::HashMap;
use std::ffi::{CString, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use crate::batch::{Expected, compile_together};
use crate::modules::Modules;
use crate::{Error, Launch, Platform, Program, driver};

/// What plans and the compiler need to know of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    /// The compute capability, such as 90.
    pub architecture: u32,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The size of the L2 cache.
    pub cache_bytes: usize,
}

#[cfg(any(test, feature = "samples"))]
pub const H100: Device = Device { architecture: 90, multiprocessors: 132, cache_bytes: 50 << 20 };

impl Device {
    /// The process's first GPU. It needs no context, but XLA must have started the driver.
    pub fn first() -> Result<Self, Error> {
        let mut device = 0;
        // SAFETY: the pointer is valid.
        unsafe { driver::cuDeviceGet(&mut device, 0) }.map_err(failed("find the device"))?;
        Self::query(device)
    }

    fn query(device: sys::CUdevice) -> Result<Self, Error> {
        let read = |name| {
            let mut value = 0;
            // SAFETY: the pointer is valid, and the handle came from the driver.
            let outcome = unsafe { driver::cuDeviceGetAttribute(&mut value, name, device) };
            outcome.map(|()| value).map_err(failed("query the device"))
        };
        let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let cache_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        Ok(Self { architecture: (10 * major + minor) as u32, multiprocessors, cache_bytes })
    }
}

static EXPECTED: Expected = Expected::new();

/// Has a launch's kernel compiled alongside the next one that is needed.
pub fn announce(launch: &Launch) {
    EXPECTED.add(launch.program.clone());
}

/// A stream that XLA lends for one call. Its context is current on this thread until it is dropped.
pub struct Stream {
    raw: sys::CUstream,
    context: sys::CUcontext,
}

fn failed(action: &str) -> impl Fn(String) -> Error + '_ {
    move |cause| Error::Driver { action: action.into(), cause }
}

/// The major and minor version of the newest CUDA that the driver supports.
pub fn driver_version() -> Result<(i32, i32), Error> {
    driver::is_present().then_some(()).ok_or(Error::NoDriver)?;
    let mut version = 0;
    // SAFETY: the pointer is valid.
    unsafe { driver::cuDriverGetVersion(&mut version) }.map_err(failed("query the driver"))?;
    Ok((version / 1000, version % 1000 / 10))
}

impl Stream {
    /// # Safety
    /// `raw` must be a `CUstream` that outlives the result, in a context that is never destroyed.
    pub unsafe fn enter(raw: *mut c_void) -> Result<Self, Error> {
        let (raw, mut context) = (raw.cast(), null_mut());
        // SAFETY: the caller vouches for the stream, and so for its context.
        unsafe {
            driver::cuStreamGetCtx(raw, &mut context).map_err(failed("find XLA's context"))?;
            driver::cuCtxPushCurrent_v2(context).map_err(failed("enter XLA's context"))?;
        }
        Ok(Self { raw, context })
    }

    /// The GPU that the stream runs on.
    pub fn device(&self) -> Result<Device, Error> {
        let mut device = 0;
        // SAFETY: the pointer is valid, and a context is current.
        unsafe { driver::cuCtxGetDevice(&mut device) }.map_err(failed("find the device"))?;
        Device::query(device)
    }

    /// Compiles and loads a launch's kernel, unless this context already has it.
    pub fn prepare(&self, launch: &Launch) -> Result<(), Error> {
        self.module(&launch.program).map(drop)
    }

    /// Queues a launch. It neither allocates nor waits, so a graph can capture it.
    ///
    /// # Safety
    /// The launch must have been planned from an unaltered call. `places` must be where that call's
    /// buffers lie in device memory, with their shapes and alignments, and the stream must be free to
    /// use them until the kernel has run.
    pub unsafe fn launch(&self, launch: &Launch, places: &[usize]) -> Result<(), Error> {
        let module = self.module(&launch.program)?;
        let function = module.function(&launch.kernel)?;
        self.lend_to_any_graph(&module)?;
        let mut words: Vec<_> = launch.arguments.iter().map(|x| x.in_buffers(places)).collect();
        let mut arguments = [words.as_mut_ptr().cast()];
        let (grid, block) = (launch.grid, launch.block);
        // SAFETY: the driver copies the argument, which has the kernel's layout. The kernel stays
        // inside the arrays that the caller vouches for.
        unsafe {
            driver::cuLaunchKernel(
                function,
                grid.0,
                grid.1,
                grid.2,
                block.0,
                block.1,
                block.2,
                0,
                self.raw,
                arguments.as_mut_ptr(),
                null_mut(),
            )
        }
        .map_err(|cause| failed(&format!("launch {}", launch.kernel))(cause))
    }

    /// A graph that captures a launch can replay it at any time, so it has to hold the module.
    fn lend_to_any_graph(&self, module: &Arc<Module>) -> Result<(), Error> {
        unsafe extern "C" fn release(held: *mut c_void) {
            // SAFETY: it came from `into_raw`, and the driver calls this once. It is never the last
            // reference, so the driver is not called from its own callback.
            drop(unsafe { Arc::from_raw(held.cast::<Module>()) });
        }
        // Not cudarc's enum, to which a newer driver may add.
        let mut status: c_uint = 0;
        // SAFETY: the stream is XLA's, and the pointer is valid.
        unsafe { driver::cuStreamIsCapturing(self.raw, (&raw mut status).cast()) }
            .map_err(failed("query the stream"))?;
        if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as c_uint {
            return Ok(());
        }
        let held = Arc::into_raw(module.clone()).cast_mut().cast();
        if driver_version()? < (12, 3) {
            return Ok(()); // Its graph cannot be asked for, so the module stays for good.
        }
        let (mut graph, mut object) = (null_mut(), null_mut());
        let no_wait = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let moved = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the pointers are valid, or null where an answer is optional. The graph lives until
        // this thread ends the capture.
        unsafe {
            let (id, nodes, edges, count) = (null_mut(), null_mut(), null_mut(), null_mut());
            let status = (&raw mut status).cast();
            driver::cuStreamGetCaptureInfo_v3(self.raw, status, id, &mut graph, nodes, edges, count)
                .and_then(|()| {
                    driver::cuUserObjectCreate(&mut object, held, Some(release), 1, no_wait)
                })
                .and_then(|()| driver::cuGraphRetainUserObject(graph, object, 1, moved))
        }
        .map_err(failed("tie a kernel to XLA's graph"))
    }

    fn module(&self, program: &Program) -> Result<Arc<Module>, Error> {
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
        drop(self.with_modules(Modules::take_spare));
        Ok(module)
    }

    fn loaded(&self, program: &Program) -> Option<Arc<Module>> {
        self.with_modules(|modules| modules.get(program))
    }

    fn load(&self, program: &Program, cubin: &[u8]) -> Result<Arc<Module>, Error> {
        let mut handle = null_mut();
        // SAFETY: the image is a whole cubin, fresh from NVRTC or checked against its checksum.
        unsafe { driver::cuModuleLoadData(&mut handle, cubin.as_ptr().cast()) }
            .map_err(failed("load a compiled kernel"))?;
        Ok(self.with_modules(|modules| modules.insert(program, Module(handle as usize))))
    }

    fn with_modules<T>(&self, action: impl FnOnce(&mut Modules<Module>) -> T) -> T {
        static BY_CONTEXT: LazyLock<Mutex<HashMap<usize, Modules<Module>>>> =
            LazyLock::new(Mutex::default);
        let mut all = BY_CONTEXT.lock().unwrap_or_else(PoisonError::into_inner);
        action(all.entry(self.context as usize).or_default())
    }
}

/// A handle as an address, which threads may share. Only a `Stream` of its context drops it.
struct Module(usize);

impl Module {
    fn function(&self, kernel: &str) -> Result<sys::CUfunction, Error> {
        let name = CString::new(kernel).expect("kernel names hold no NUL");
        let mut function = null_mut();
        // SAFETY: the module is loaded until it is dropped.
        unsafe { driver::cuModuleGetFunction(&mut function, self.0 as _, name.as_ptr()) }
            .map_err(failed("find a kernel"))?;
        Ok(function)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no launch or graph holds it, and the driver waits for kernels that are queued.
        let _ = unsafe { driver::cuModuleUnload(self.0 as _) };
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread, which a `Stream` cannot leave.
        let _ = unsafe { driver::cuCtxPopCurrent_v2(&mut self.context) };
    }
}
