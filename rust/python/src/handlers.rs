//! The handlers that run an FFI target on each platform.

use std::marker::PhantomData;

use jax_ext_cpu::Threads;
use jax_ext_cuda::{Device, Launch, Stream, announce};
use xla_ffi::{Buffer, Call, Error, Handler, Stage, ThreadPool};

use crate::decode::Decoded;
use crate::plans::{DeviceCall, places, planned};

pub type HostCall<'a> = Decoded<'a, &'a [u8], &'a mut [u8]>;

/// One FFI target. Exported programs store its name, so what it accepts may only grow.
pub trait Target {
    const NAME: &str;
    fn run(call: HostCall<'_>, threads: &dyn Threads) -> Result<(), Error>;
    fn plan(call: DeviceCall<'_>, device: Device) -> Result<Vec<Launch>, Error>;
}

/// Must be registered for the CPU platform, and for the execute stage alone.
pub struct Cpu<T>(PhantomData<T>);

impl<T: Target> Handler for Cpu<T> {
    const COMMAND_BUFFER_COMPATIBLE: bool = false;

    fn call(call: Call<'_>) -> Result<(), Error> {
        let threads = XlaThreads(call.context.thread_pool());
        // SAFETY: this handler only executes on the host.
        let read = |_, operand| unsafe { Buffer::into_host_bytes(operand) };
        // SAFETY: as above, and `Decoded` applies this to results only.
        let write = |_, result| unsafe { Buffer::into_host_bytes_mut(result) };
        let outcome = Decoded::new(call, read, write).and_then(|call| T::run(call, &threads));
        outcome.map_err(in_target::<T>)
    }
}

/// Must be registered for the CUDA platform. Announces its kernels in the instantiate stage, and
/// loads them in the initialize stage.
pub struct Cuda<T>(PhantomData<T>);

impl<T: Target> Handler for Cuda<T> {
    const COMMAND_BUFFER_COMPATIBLE: bool = true;

    fn call(call: Call<'_>) -> Result<(), Error> {
        if call.stage == Stage::Instantiate {
            // A guess, which a later stage checks. A program may be compiled where there is no GPU.
            let plan = |device| planned(T::NAME, T::plan, call, device).ok();
            Device::first().ok().and_then(plan).iter().for_each(|x| x.iter().for_each(announce));
            return Ok(());
        }
        run_on_device::<T>(call).map_err(in_target::<T>)
    }
}

fn run_on_device<T: Target>(call: Call<'_>) -> Result<(), Error> {
    let (stage, places) = (call.stage, places(&call));
    // SAFETY: XLA's stream outlives the call, and belongs to the device's primary context.
    let stream = unsafe { Stream::enter(call.context.stream()?) }.map_err(internal)?;
    let launches = planned(T::NAME, T::plan, call, stream.device().map_err(internal)?)?;
    let queued = launches.iter().try_for_each(|launch| match stage {
        // SAFETY: the plan comes from a checked call like this one, whose buffers XLA lends the stream.
        Stage::Execute => unsafe { stream.launch(launch, &places) },
        _ => stream.prepare(launch),
    });
    queued.map_err(internal)
}

struct XlaThreads<'a>(ThreadPool<'a>);

impl Threads for XlaThreads<'_> {
    fn count(&self) -> usize {
        self.0.threads()
    }

    fn share(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.0.share(helpers, work);
    }
}

pub fn internal(error: jax_ext_cuda::Error) -> Error {
    Error::Internal(error.to_string())
}

fn in_target<T: Target>(error: Error) -> Error {
    let message = format!("{}: {error}", T::NAME);
    match error {
        Error::InvalidArgument(_) => Error::InvalidArgument(message),
        Error::Internal(_) => Error::Internal(message),
    }
}
