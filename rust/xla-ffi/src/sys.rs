//! The part of `xla/ffi/api/c_api.h` that this crate uses.
//!
//! XLA only ever appends fields, so a struct that we only read may stop at the last field we need.
//! `examples/assumptions.rs` lists every offset and constant for checking against the header.

use std::ffi::{c_char, c_int, c_void};

pub const API_MAJOR: c_int = 0;
/// The minor versions whose headers these definitions were checked against.
pub const OLDEST_API_MINOR: c_int = 3;
pub const NEWEST_API_MINOR: c_int = 4;

pub const EXTENSION_METADATA: c_int = 1;
pub const TRAIT_COMMAND_BUFFER_COMPATIBLE: u32 = 1;
pub const ERROR_INVALID_ARGUMENT: c_int = 3;
pub const ERROR_INTERNAL: c_int = 13;
pub const STAGE_INSTANTIATE: c_int = 0;
pub const STAGE_INITIALIZE: c_int = 2;
pub const STAGE_EXECUTE: c_int = 3;
pub const KIND_BUFFER: c_int = 1;
pub const ATTRIBUTE_SCALAR: c_int = 3;
pub const ATTRIBUTE_STRING: c_int = 4;

pub const TYPE_PRED: c_int = 1;
pub const TYPE_S32: c_int = 4;
pub const TYPE_S64: c_int = 5;
pub const TYPE_U8: c_int = 6;
pub const TYPE_U32: c_int = 8;
pub const TYPE_U64: c_int = 9;
pub const TYPE_F16: c_int = 10;
pub const TYPE_F32: c_int = 11;
pub const TYPE_F64: c_int = 12;
pub const TYPE_C64: c_int = 15;
pub const TYPE_BF16: c_int = 16;
pub const TYPE_C128: c_int = 18;

/// `XLA_FFI_Error`, which is opaque.
pub type Error = c_void;

/// The two fields that open most of XLA's structs.
#[repr(C)]
pub struct Header {
    pub struct_size: usize,
    pub extension_start: *mut Extension,
}

impl Header {
    pub fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension_start: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct ApiVersion {
    pub header: Header,
    pub major_version: c_int,
    pub minor_version: c_int,
}

#[repr(C)]
pub struct Metadata {
    pub struct_size: usize,
    pub api_version: ApiVersion,
    pub traits: u32,
}

#[repr(C)]
pub struct MetadataExtension {
    pub extension_base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub dtype: c_int,
    pub data: *mut c_void,
    pub rank: i64,
    pub dims: *const i64,
}

/// `XLA_FFI_Args` and `XLA_FFI_Rets`, which share a layout.
#[repr(C)]
pub struct Buffers {
    pub header: Header,
    pub size: i64,
    pub types: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub struct ByteSpan {
    pub ptr: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Scalar {
    pub dtype: c_int,
    pub value: *const c_void,
}

#[repr(C)]
pub struct Attrs {
    pub header: Header,
    pub size: i64,
    pub types: *const c_int,
    pub names: *const *const ByteSpan,
    pub attrs: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub ctx: *mut c_void,
    pub stage: c_int,
    pub args: Buffers,
    pub rets: Buffers,
    pub attrs: Attrs,
}

#[repr(C)]
pub struct ErrorCreateArgs {
    pub header: Header,
    pub message: *const c_char,
    pub errc: c_int,
}

#[repr(C)]
pub struct ErrorDestroyArgs {
    pub header: Header,
    pub error: *mut Error,
}

#[repr(C)]
pub struct StreamGetArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct ScheduleArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub task: unsafe extern "C" fn(*mut c_void),
    pub data: *mut c_void,
}

#[repr(C)]
pub struct NumThreadsArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub num_threads: *mut i64,
}

#[repr(C)]
pub struct Api {
    pub header: Header,
    pub api_version: ApiVersion,
    _internal_api: *const c_void,
    pub error_create: unsafe extern "C" fn(*mut ErrorCreateArgs) -> *mut Error,
    _error_details: *const c_void,
    pub error_destroy: unsafe extern "C" fn(*mut ErrorDestroyArgs),
    _handler_register: *const c_void,
    pub stream_get: unsafe extern "C" fn(*mut StreamGetArgs) -> *mut Error,
    _types_state_and_memory: [*const c_void; 6],
    pub thread_pool_schedule: unsafe extern "C" fn(*mut ScheduleArgs) -> *mut Error,
    pub thread_pool_num_threads: unsafe extern "C" fn(*mut NumThreadsArgs) -> *mut Error,
}

/// A C array as a slice. XLA may pass a null pointer for an empty one.
///
/// # Safety
/// Unless `len` is 0, `start` must point to `len` values that stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, len) }
}
