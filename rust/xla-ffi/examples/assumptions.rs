//! Prints what this crate assumes about XLA's header, for a C compiler to check.

use std::mem::offset_of;

use sys::*;

#[allow(dead_code)]
#[path = "../src/sys.rs"]
mod sys;

macro_rules! offsets {
    ($($rust:ty = $c:literal { $($($field:ident).+ = $c_field:literal),+ })+) => {
        [$($((
            concat!("offsetof(XLA_FFI_", $c, ", ", $c_field, ")"),
            offset_of!($rust, $($field).+),
        )),+),+]
    };
}

/// Constant expressions over `xla/ffi/api/c_api.h`, each with the value that this crate relies on.
fn facts() -> Vec<(&'static str, usize)> {
    let offsets = offsets! {
        ApiVersion = "Api_Version" { major_version = "major_version", minor_version = "minor_version" }
        Metadata = "Metadata" { api_version = "api_version", traits = "traits" }
        MetadataExtension = "Metadata_Extension" {
            extension_base.kind = "extension_base.type", extension_base.next = "extension_base.next",
            metadata = "metadata"
        }
        Buffer = "Buffer" { dtype = "dtype", data = "data", rank = "rank", dims = "dims" }
        Buffers = "Args" { size = "size", types = "types", items = "args" }
        Buffers = "Rets" { size = "size", types = "types", items = "rets" }
        ByteSpan = "ByteSpan" { ptr = "ptr", len = "len" }
        Scalar = "Scalar" { dtype = "dtype", value = "value" }
        Attrs = "Attrs" { size = "size", types = "types", names = "names", attrs = "attrs" }
        CallFrame = "CallFrame" {
            header.extension_start = "extension_start", api = "api", ctx = "ctx", stage = "stage",
            args = "args", rets = "rets", attrs = "attrs"
        }
        ErrorCreateArgs = "Error_Create_Args" { message = "message", errc = "errc" }
        ErrorDestroyArgs = "Error_Destroy_Args" { error = "error" }
        StreamGetArgs = "Stream_Get_Args" { ctx = "ctx", stream = "stream" }
        ScheduleArgs = "ThreadPool_Schedule_Args" { ctx = "ctx", task = "task", data = "data" }
        NumThreadsArgs = "ThreadPool_NumThreads_Args" { ctx = "ctx", num_threads = "num_threads" }
        Api = "Api" {
            api_version = "api_version", error_create = "XLA_FFI_Error_Create",
            error_destroy = "XLA_FFI_Error_Destroy", stream_get = "XLA_FFI_Stream_Get",
            thread_pool_schedule = "XLA_FFI_ThreadPool_Schedule",
            thread_pool_num_threads = "XLA_FFI_ThreadPool_NumThreads"
        }
    };
    let constants = [
        ("XLA_FFI_API_MAJOR", API_MAJOR),
        ("XLA_FFI_Extension_Metadata", EXTENSION_METADATA),
        ("XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE", TRAIT_COMMAND_BUFFER_COMPATIBLE as _),
        ("XLA_FFI_Error_Code_INVALID_ARGUMENT", ERROR_INVALID_ARGUMENT),
        ("XLA_FFI_Error_Code_INTERNAL", ERROR_INTERNAL),
        ("XLA_FFI_ExecutionStage_INSTANTIATE", STAGE_INSTANTIATE),
        ("XLA_FFI_ExecutionStage_INITIALIZE", STAGE_INITIALIZE),
        ("XLA_FFI_ExecutionStage_EXECUTE", STAGE_EXECUTE),
        ("XLA_FFI_ArgType_BUFFER", KIND_BUFFER),
        ("XLA_FFI_RetType_BUFFER", KIND_BUFFER),
        ("XLA_FFI_AttrType_SCALAR", ATTRIBUTE_SCALAR),
        ("XLA_FFI_AttrType_STRING", ATTRIBUTE_STRING),
        ("XLA_FFI_DataType_PRED", TYPE_PRED),
        ("XLA_FFI_DataType_S32", TYPE_S32),
        ("XLA_FFI_DataType_S64", TYPE_S64),
        ("XLA_FFI_DataType_U8", TYPE_U8),
        ("XLA_FFI_DataType_U32", TYPE_U32),
        ("XLA_FFI_DataType_U64", TYPE_U64),
        ("XLA_FFI_DataType_F16", TYPE_F16),
        ("XLA_FFI_DataType_F32", TYPE_F32),
        ("XLA_FFI_DataType_F64", TYPE_F64),
        ("XLA_FFI_DataType_BF16", TYPE_BF16),
        ("XLA_FFI_DataType_C64", TYPE_C64),
        ("XLA_FFI_DataType_C128", TYPE_C128),
    ];
    let constants = constants.map(|(name, value)| (name, value as usize));
    offsets.into_iter().chain(constants).collect()
}

fn main() {
    println!("#include \"xla/ffi/api/c_api.h\"");
    for (fact, value) in facts() {
        println!("_Static_assert({fact} == {value}, \"{fact}\");");
    }
}
