//! From XLA's buffers and attributes to a checked call.

use jax_ext_core::{Array, DType, InvalidCall, Named};
use xla_ffi::{Attributes, Buffer, Call, ElementType, Error};

/// A call's attributes, and its buffers under the names that those give them.
pub struct Decoded<'a, R, W> {
    attributes: Attributes<'a>,
    operands: Named<'a, R>,
    results: Named<'a, W>,
}

/// The attributes that a family of targets takes, beside the buffers' names.
pub trait Options<'a>: Sized {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error>;
}

type Constructor<'a, O, R, W, T> = fn(O, Named<'a, R>, Named<'a, W>) -> Result<T, InvalidCall>;

impl<'a, R, W> Decoded<'a, R, W> {
    /// `read` is applied to operands only, and `write` to results only. Both get a buffer's index
    /// among all.
    pub fn new(
        call: Call<'a>,
        read: impl Fn(usize, Buffer<'a>) -> R,
        write: impl Fn(usize, Buffer<'a>) -> W,
    ) -> Result<Self, Error> {
        let (mut attributes, first_result) = (call.attributes, call.operands.len());
        let operands =
            Named::new("operand", attributes.text("operands")?, arrays(call.operands, 0, read));
        let results = Named::new(
            "result",
            attributes.text("results")?,
            arrays(call.results, first_result, write),
        );
        Ok(Self {
            attributes,
            operands: operands.map_err(refuse)?,
            results: results.map_err(refuse)?,
        })
    }

    pub fn check<O: Options<'a>, T>(
        mut self,
        constructor: Constructor<'a, O, R, W, T>,
    ) -> Result<T, Error> {
        let options = O::take(&mut self.attributes)?;
        self.attributes.finish()?;
        constructor(options, self.operands, self.results).map_err(refuse)
    }
}

fn refuse(InvalidCall(message): InvalidCall) -> Error {
    Error::InvalidArgument(message)
}

fn arrays<'a, M>(
    buffers: Vec<Buffer<'a>>,
    first: usize,
    memory: impl Fn(usize, Buffer<'a>) -> M,
) -> Vec<Array<M>> {
    let array = |(index, buffer): (usize, Buffer<'a>)| {
        let dtype = match buffer.element_type() {
            ElementType::Bool => DType::Bool,
            ElementType::U8 => DType::U8,
            ElementType::I32 => DType::I32,
            ElementType::I64 => DType::I64,
            ElementType::U32 => DType::U32,
            ElementType::U64 => DType::U64,
            ElementType::F16 => DType::F16,
            ElementType::BF16 => DType::BF16,
            ElementType::F32 => DType::F32,
            ElementType::F64 => DType::F64,
            ElementType::C64 => DType::C64,
            ElementType::C128 => DType::C128,
        };
        Array { dtype, shape: buffer.shape().to_vec(), memory: memory(index, buffer) }
    };
    (first..).zip(buffers).map(array).collect()
}
