//! From XLA's buffers and attributes to a checked call.

use jax_ext_core::{Array, DType, InvalidCall, Named, Options};
use xla_ffi::{Buffer, Call, ElementType, Error};

/// A call's attributes, and its buffers under the names that those give them.
pub struct Decoded<'a, R, W> {
    options: Options<'a>,
    operands: Named<'a, R>,
    results: Named<'a, W>,
}

type Constructor<'a, R, W, T> =
    fn(Options<'a>, Named<'a, R>, Named<'a, W>) -> Result<T, InvalidCall>;

impl<'a, R, W> Decoded<'a, R, W> {
    /// `read` is applied to operands only, and `write` to results only.
    pub fn new(
        call: Call<'a>,
        read: impl Fn(Buffer<'a>) -> R,
        write: impl Fn(Buffer<'a>) -> W,
    ) -> Result<Self, Error> {
        let mut attributes = call.attributes;
        let options = Options {
            cell: attributes.text("cell")?,
            state_dtype: attributes.text("state_dtype")?,
            time_axis: attributes.index("time_axis")?,
            reverse: attributes.bool("reverse")?,
        };
        let operands =
            Named::new("operand", attributes.text("operands")?, arrays(call.operands, read));
        let results =
            Named::new("result", attributes.text("results")?, arrays(call.results, write));
        attributes.finish()?;
        Ok(Self { options, operands: operands.map_err(refuse)?, results: results.map_err(refuse)? })
    }

    pub fn check<T>(self, constructor: Constructor<'a, R, W, T>) -> Result<T, Error> {
        constructor(self.options, self.operands, self.results).map_err(refuse)
    }
}

fn refuse(InvalidCall(message): InvalidCall) -> Error {
    Error::InvalidArgument(message)
}

fn arrays<'a, M>(buffers: Vec<Buffer<'a>>, memory: impl Fn(Buffer<'a>) -> M) -> Vec<Array<M>> {
    let array = |buffer: Buffer<'a>| {
        let dtype = match buffer.element_type() {
            ElementType::Bool => DType::Bool,
            ElementType::U8 => DType::U8,
            ElementType::F16 => DType::F16,
            ElementType::BF16 => DType::BF16,
            ElementType::F32 => DType::F32,
            ElementType::F64 => DType::F64,
        };
        Array { dtype, shape: buffer.shape().to_vec(), memory: memory(buffer) }
    };
    buffers.into_iter().map(array).collect()
}
