//! Arrays that hold several of a program's values for each channel.

use jax_ext_ir::Type;

use crate::array::Expected;
use crate::frame::Extent;
use crate::{Array, DType, Frame, InvalidCall, Named, invalid};

/// An array whose last axis is `[blocks, channels, interleaved]`.
#[derive(Debug)]
pub struct Packed<M> {
    /// The array, whose last axis may have size 1 instead if it holds one element for all channels.
    pub array: Array<M>,
    /// The blocks of channels that lie side by side.
    pub blocks: usize,
    /// The elements of a channel in a block.
    pub interleaved: usize,
}

/// Where one element lies in each channel of a [`Packed`] array.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// How it is stored. A complex number holds two of a program's values.
    pub dtype: DType,
    /// The bytes before the first channel's.
    pub offset: usize,
    /// The elements of `dtype` from one channel's to the next's. At 0, channels share one.
    pub pitch: usize,
}

impl Slot {
    /// Of an array with one element for each channel.
    pub fn plain(dtype: DType) -> Self {
        Self { dtype, offset: 0, pitch: 1 }
    }

    /// One for each of its real numbers.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        let (dtype, parts) = (self.dtype.real(), self.dtype.parts());
        let pitch = self.pitch * parts;
        (0..parts).map(move |part| Self { dtype, offset: self.offset + part * dtype.size(), pitch })
    }
}

impl<M> Packed<M> {
    /// An array with one element for each channel.
    pub fn plain(array: Array<M>) -> Self {
        Self { array, blocks: 1, interleaved: 1 }
    }

    /// Its elements, by block first.
    pub fn slots(&self, channels: usize) -> impl Iterator<Item = Slot> + use<M> {
        let (dtype, each) = (self.array.dtype, self.interleaved);
        let is_shared = channels != 1 && self.array.shape.last() == Some(&1);
        let pitch = if is_shared { 0 } else { each };
        (0..self.blocks * each).map(move |index| {
            let offset = (index / each * channels * each + index % each) * dtype.size();
            Slot { dtype, offset, pitch }
        })
    }
}

/// The dtypes in which a value of this type may be stored for each step.
pub(crate) fn step_dtypes(ty: Type) -> &'static [DType] {
    match ty {
        Type::F32 => &[DType::F32, DType::BF16, DType::F16, DType::C64],
        Type::F64 => &[DType::F64, DType::C128],
        Type::Bool => &[DType::Bool],
        Type::I32 => &[DType::I32],
        Type::U32 => &[DType::U32],
        Type::I64 => &[DType::I64],
        Type::U64 => &[DType::U64],
    }
}

/// The one that holds it as it is, in a list.
pub(crate) fn exact_dtype(ty: Type) -> &'static [DType] {
    &step_dtypes(ty)[..1]
}

impl DType {
    /// The dtype that holds a program's value as it is.
    pub fn holding(ty: Type) -> Self {
        exact_dtype(ty)[0]
    }
}

/// An entry of the attributes `inputs` and `outputs`: `name:blocks:interleaved`.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    blocks: usize,
    interleaved: usize,
}

impl Entry<'_> {
    /// Its elements for each channel.
    pub fn count(&self) -> usize {
        self.blocks * self.interleaved
    }
}

pub(crate) fn entries(text: &str) -> Result<Vec<Entry<'_>>, InvalidCall> {
    let count = |digits: &str| digits.parse::<u8>().ok().filter(|&n| n > 0).map(usize::from);
    let entry = |word| match str::split(word, ':').collect::<Vec<_>>()[..] {
        [name, blocks, each] => {
            Some(Entry { name, blocks: count(blocks)?, interleaved: count(each)? })
        }
        _ => None,
    };
    let refuse = |word| invalid!("expected name:blocks:interleaved, got {word:.40}");
    text.split_whitespace().map(|word| entry(word).ok_or_else(|| refuse(word))).collect()
}

/// Takes the arrays that hold values of `types` for each step. Only operands may broadcast.
pub(crate) fn take_packed<M>(
    arrays: &mut Named<'_, M>,
    entries: &[Entry<'_>],
    mut types: &[Type],
    frame: &Frame,
    broadcasts: bool,
) -> Result<Vec<Packed<M>>, InvalidCall> {
    let mismatch = || invalid!("the arrays for each step do not hold the program's values");
    let mut taken = Vec::new();
    for &Entry { name, blocks, interleaved } in entries {
        let parts = interleaved * arrays.peek(name)?.dtype.parts();
        let own = types.split_off(..blocks * parts).ok_or_else(mismatch)?;
        if own.iter().any(|&ty| ty != own[0]) {
            return Err(mismatch());
        }
        let (extent, dtypes) = (Extent::Blocks(blocks * interleaved), step_dtypes(own[0]));
        let mut expected: Expected<'_> =
            if broadcasts { frame.broadcast(extent, dtypes) } else { frame.exact(extent, dtypes) };
        if broadcasts && blocks * interleaved == 1 {
            expected.broadcast_axes.push(frame.channel_axis());
        }
        taken.push(Packed { array: arrays.required(name, &expected)?, blocks, interleaved });
    }
    types.is_empty().then_some(taken).ok_or_else(mismatch)
}
