//! Operand and result buffers.

use std::ffi::c_int;
use std::marker::PhantomData;

use crate::{Error, sys};

/// The element types that this crate decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ElementType {
    Bool,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl ElementType {
    fn from_code(code: c_int) -> Option<Self> {
        Some(match code {
            sys::TYPE_PRED => Self::Bool,
            sys::TYPE_U8 => Self::U8,
            sys::TYPE_S32 => Self::I32,
            sys::TYPE_S64 => Self::I64,
            sys::TYPE_U32 => Self::U32,
            sys::TYPE_U64 => Self::U64,
            sys::TYPE_F16 => Self::F16,
            sys::TYPE_BF16 => Self::BF16,
            sys::TYPE_F32 => Self::F32,
            sys::TYPE_F64 => Self::F64,
            sys::TYPE_C64 => Self::C64,
            sys::TYPE_C128 => Self::C128,
            _ => return None,
        })
    }

    fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }
}

/// A dense array that XLA lends for one call, in the memory of the platform that runs it.
#[derive(Debug)]
pub struct Buffer<'a> {
    element_type: ElementType,
    shape: Vec<usize>,
    start: *mut u8,
    len: usize,
    call: PhantomData<&'a ()>,
}

impl<'a> Buffer<'a> {
    /// Decodes a frame's operands or results; `role` says which, for errors.
    ///
    /// # Safety
    /// `list` must belong to a call frame that XLA keeps alive for `'a`.
    pub(crate) unsafe fn decode_all(
        list: &'a sys::Buffers,
        role: &str,
    ) -> Result<Vec<Self>, Error> {
        let count = list.size as usize;
        // SAFETY: both arrays hold `size` entries.
        let (kinds, items) =
            unsafe { (sys::slice(list.types, count), sys::slice(list.items, count)) };
        let decode = |index: usize| {
            let refuse = |what: &str| Error::InvalidArgument(format!("{role} {index} {what}"));
            if kinds[index] != sys::KIND_BUFFER {
                return Err(refuse("is not a buffer"));
            }
            // SAFETY: an entry of this kind points to an `XLA_FFI_Buffer`.
            let raw = unsafe { &*items[index] };
            let element_type = ElementType::from_code(raw.dtype).ok_or_else(|| {
                refuse(&format!("has an unsupported dtype (XLA type {})", raw.dtype))
            })?;
            // SAFETY: `dims` holds `rank` entries.
            let dims = unsafe { sys::slice(raw.dims, raw.rank as usize) };
            let shape: Vec<usize> = dims.iter().map(|&size| size as usize).collect();
            let len = shape.iter().product::<usize>() * element_type.size();
            Ok(Self { element_type, shape, start: raw.data.cast(), len, call: PhantomData })
        };
        (0..count).map(decode).collect()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let start = self.address().max(other.address());
        start < (self.address() + self.len).min(other.address() + other.len)
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Where the data starts, on the host or on the device.
    pub fn address(&self) -> usize {
        self.start as usize
    }

    /// The contents.
    ///
    /// # Safety
    /// The call must be in its execute stage, on the host platform.
    pub unsafe fn into_host_bytes(self) -> &'a [u8] {
        // SAFETY: XLA lends `len` bytes for `'a`, and `Call` checked that no result overlaps them.
        unsafe { std::slice::from_raw_parts(self.host_start(), self.len) }
    }

    /// The contents, to be overwritten.
    ///
    /// # Safety
    /// As for [`Self::into_host_bytes`], and this must be one of the call's results.
    pub unsafe fn into_host_bytes_mut(self) -> &'a mut [u8] {
        // SAFETY: XLA lends `len` writable bytes for `'a`. `Call` checked that no other buffer
        // overlaps them, and this one is consumed.
        unsafe { std::slice::from_raw_parts_mut(self.host_start(), self.len) }
    }

    /// XLA may pass null for an empty buffer. Its bytes must still be aligned for any element.
    fn host_start(&self) -> *mut u8 {
        if self.len == 0 { std::ptr::dangling_mut::<u128>().cast() } else { self.start }
    }
}
