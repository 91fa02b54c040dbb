//! The C entry point around a handler.

use std::any::Any;
use std::ffi::{CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};

use crate::{Call, Error, sys};

/// A custom-call target.
pub trait Handler {
    /// Whether execution only queues work on XLA's stream, so that a graph can capture it.
    const COMMAND_BUFFER_COMPATIBLE: bool;

    /// Handles one call, in any stage that the handler is registered for.
    fn call(call: Call<'_>) -> Result<(), Error>;
}

/// The address of an `XLA_FFI_Handler` that runs `H`.
pub fn entry_point<H: Handler>() -> NonNull<c_void> {
    NonNull::new(enter::<H> as *mut c_void).expect("functions have addresses")
}

/// # Safety
/// `frame` must be a call frame that XLA keeps alive until this returns.
unsafe extern "C" fn enter<H: Handler>(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: the caller's promise.
    let frame = unsafe { &*frame };
    // SAFETY: as above.
    if unsafe { answer_metadata_query::<H>(frame) } {
        return null_mut();
    }
    // SAFETY: a frame that is not a metadata query belongs to a stage.
    let run = AssertUnwindSafe(|| H::call(unsafe { Call::decode(frame) }?));
    let (errc, message) = match catch_unwind(run) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(Error::InvalidArgument(message))) => (sys::ERROR_INVALID_ARGUMENT, message),
        Ok(Err(Error::Internal(message))) => (sys::ERROR_INTERNAL, message),
        Err(panic) => (sys::ERROR_INTERNAL, format!("handler panicked: {}", describe(&*panic))),
    };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    let header = sys::Header::of::<sys::ErrorCreateArgs>();
    let mut args = sys::ErrorCreateArgs { header, message: message.as_ptr(), errc };
    // SAFETY: a stage's frame has an API table, and XLA copies the message.
    unsafe { ((*frame.api).error_create)(&mut args) }
}

/// Fills in the metadata, if that is what XLA is asking for.
///
/// # Safety
/// As for [`enter`].
unsafe fn answer_metadata_query<H: Handler>(frame: &sys::CallFrame) -> bool {
    let extension = frame.header.extension_start;
    // SAFETY: the extension is null or valid, and its kind names the struct that it opens.
    let (metadata, api) = unsafe {
        if extension.is_null() || (*extension).kind != sys::EXTENSION_METADATA {
            return false;
        }
        (&mut *(*extension.cast::<sys::MetadataExtension>()).metadata, frame.api.as_ref())
    };
    // XLA refuses a version above its own, and drops old ones after a year.
    let runtime_minor = api.map_or(sys::OLDEST_API_MINOR, |api| api.api_version.minor_version);
    metadata.api_version = sys::ApiVersion {
        header: sys::Header::of::<sys::ApiVersion>(),
        major_version: sys::API_MAJOR,
        minor_version: runtime_minor.clamp(sys::OLDEST_API_MINOR, sys::NEWEST_API_MINOR),
    };
    metadata.traits =
        if H::COMMAND_BUFFER_COMPATIBLE { sys::TRAIT_COMMAND_BUFFER_COMPATIBLE } else { 0 };
    true
}

fn describe(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
