//! The arrays of a pass, as its kernel reads and writes them.

use jax_ext_core::scan::ByChannel;
use jax_ext_core::{Array, DType, Frame, Packed, Slot};
use jax_ext_ir::Type;

use crate::Address;
use crate::program::cuda_type;

/// One element for each channel.
pub struct Stream {
    pub slot: Slot,
    /// From that element on. The call may have left it out.
    pub array: Option<Array<Address>>,
    pub flipped: bool,
}

/// Streams that hold some of a program's values, in order.
pub struct Group(pub Vec<Stream>);

impl Group {
    pub fn of_steps(frame: &Frame, arrays: &[Packed<Address>]) -> Self {
        let stream = |array: &Array<Address>, slot: Slot| {
            let array = Array { memory: array.memory.plus(slot.offset), ..array.clone() };
            Stream { slot, array: Some(array), flipped: frame.reverse }
        };
        let slots = |x| Packed::slots(x, frame.channels()).map(move |slot| stream(&x.array, slot));
        Self(arrays.iter().flat_map(slots).collect())
    }

    /// For values of these types.
    pub fn by_channel(arrays: &ByChannel<Address>, mut types: &[Type]) -> Self {
        let stream = |array: &Option<Array<Address>>| {
            let dtype = array.as_ref().map_or(DType::holding(types[0]), |array| array.dtype);
            types = &types[dtype.parts()..];
            Stream { slot: Slot::plain(dtype), array: array.clone(), flipped: false }
        };
        Self(arrays.iter().map(stream).collect())
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + Clone {
        self.0.iter().map(|stream| stream.slot)
    }
}

/// All of a kernel's `Operand`s.
pub struct Streams {
    pub inputs: Group,
    pub outputs: Group,
    pub params: Group,
    pub initial_carries: Group,
    pub saved: Group,
    /// The adjoints at the last step.
    pub final_adjoints: Group,
    /// What the pass carries, once it has taken all steps.
    pub ends: Group,
    /// The rest are those of [`jax_ext_core::Tables`], and are empty without tables.
    pub entries: Group,
    pub starts: Group,
    pub end_adjoints: Group,
    pub written: Group,
}

impl Streams {
    /// In the order of the operands.
    pub fn all(&self) -> impl Iterator<Item = &Stream> + Clone {
        self.named().into_iter().flat_map(|(_, group)| &group.0)
    }

    /// Names each group's type, for `kernels/scan/streams.cuh`.
    pub fn header(&self) -> String {
        let (mut header, mut first) = (String::from("#pragma once\n\n"), 0);
        for (name, group) in self.named() {
            let stream =
                |slot: Slot| format!(", Stream<{}, {}>", cuda_type(slot.dtype), slot.pitch);
            let streams: String = group.slots().map(stream).collect();
            header += &format!("using {name}Streams = Streams<{first}{streams}>;\n");
            first += group.0.len();
        }
        header
    }

    fn named(&self) -> [(&'static str, &Group); 11] {
        [
            ("Input", &self.inputs),
            ("Output", &self.outputs),
            ("Param", &self.params),
            ("InitialCarry", &self.initial_carries),
            ("Saved", &self.saved),
            ("FinalAdjoint", &self.final_adjoints),
            ("End", &self.ends),
            ("Entry", &self.entries),
            ("Start", &self.starts),
            ("EndAdjoint", &self.end_adjoints),
            ("Written", &self.written),
        ]
    }
}
