//! A decoded call frame.

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::{Attributes, Buffer, Error, ThreadPool, sys};

/// The stages for which a handler can be registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Once, as a program is compiled. Buffers have shapes but no addresses, and there is no stream.
    Instantiate,
    /// Before execution and outside graph capture. Buffers have shapes, but no contents yet.
    Initialize,
    /// The computation itself.
    Execute,
}

/// One call from XLA. When it executes, no result overlaps another buffer.
pub struct Call<'a> {
    /// The stage that XLA is in.
    pub stage: Stage,
    /// The buffers to read.
    pub operands: Vec<Buffer<'a>>,
    /// The buffers to fill.
    pub results: Vec<Buffer<'a>>,
    /// The static attributes.
    pub attributes: Attributes<'a>,
    /// The runtime's services.
    pub context: Context<'a>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `frame` must be one that XLA passed for a stage, and keeps alive for `'a`.
    pub(crate) unsafe fn decode(frame: &'a sys::CallFrame) -> Result<Self, Error> {
        let stage = match frame.stage {
            sys::STAGE_INSTANTIATE => Stage::Instantiate,
            sys::STAGE_INITIALIZE => Stage::Initialize,
            sys::STAGE_EXECUTE => Stage::Execute,
            other => return Err(Error::Internal(format!("unexpected execution stage {other}"))),
        };
        // SAFETY: all four are parts of the frame that the caller vouches for.
        let call = unsafe {
            Self {
                stage,
                operands: Buffer::decode_all(&frame.args, "operand")?,
                results: Buffer::decode_all(&frame.rets, "result")?,
                attributes: Attributes::decode(&frame.attrs),
                context: Context { api: &*frame.api, raw: frame.ctx },
            }
        };
        if stage == Stage::Execute {
            call.refuse_aliases()?;
        }
        Ok(call)
    }

    fn refuse_aliases(&self) -> Result<(), Error> {
        for (index, result) in self.results.iter().enumerate() {
            let mut others = self.operands.iter().chain(&self.results[..index]);
            if others.any(|other| result.overlaps(other)) {
                let message = format!("result {index} must not alias another buffer");
                return Err(Error::InvalidArgument(message));
            }
        }
        Ok(())
    }
}

/// The services that XLA offers during a call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) api: &'a sys::Api,
    pub(crate) raw: *mut c_void,
}

impl<'a> Context<'a> {
    /// The platform's stream (a `CUstream` on CUDA), on which all device work must be queued.
    pub fn stream(self) -> Result<*mut c_void, Error> {
        let header = sys::Header::of::<sys::StreamGetArgs>();
        let mut args = sys::StreamGetArgs { header, ctx: self.raw, stream: null_mut() };
        // SAFETY: `args` is complete, and the context is alive.
        let status = unsafe { (self.api.stream_get)(&mut args) };
        if self.succeeded(status) {
            Ok(args.stream)
        } else {
            Err(Error::Internal("XLA has no device stream for this call".into()))
        }
    }

    /// The host platform's intra-op thread pool.
    pub fn thread_pool(self) -> ThreadPool<'a> {
        ThreadPool::new(self)
    }

    /// Consumes the status that an API function has just returned.
    pub(crate) fn succeeded(self, error: *mut sys::Error) -> bool {
        if !error.is_null() {
            let header = sys::Header::of::<sys::ErrorDestroyArgs>();
            // SAFETY: the error is ours to free, and is not used again.
            unsafe { (self.api.error_destroy)(&mut sys::ErrorDestroyArgs { header, error }) };
        }
        error.is_null()
    }
}
