//! Moves the values of marked steps between the tables and a tile's registers.

use std::ops::Range;

use bytemuck::cast_slice;
use jax_ext_core::{Array, Frame, Packed};
use jax_ext_ir::{Cell, Mark};
use ndarray::{ArrayViewMut3, s};

use super::machine::Machine;
use super::tape::Tape;
use crate::memory::Reader;
use crate::strip::Strip;
use crate::strips::Strips;
use crate::tables::{Marks, Shared, Written};

/// A strip of a result: by entry, row and byte.
type Part<'a> = Option<ArrayViewMut3<'a, u8>>;

/// Gives each strip's parts of the results in turn.
pub fn parts<'a>(
    written: Written<'a>,
    frame: &Frame,
    strips: Strips,
) -> impl FnMut() -> Vec<Part<'a>> + Send + use<'a> {
    let cut = |Array { dtype, shape, memory }: Array<&'a mut [u8]>| {
        strips.views(memory, shape[frame.time_axis], 1, dtype.size()).flatten()
    };
    let mut tables: Vec<_> = written.into_iter().map(|table| table.map(cut)).collect();
    move || tables.iter_mut().map(|parts| parts.as_mut()?.next()).collect()
}

pub struct Lookups<'r, 'w> {
    marks: Marks<'r>,
    /// The cell's last inputs: each one's mark and table, and the size of a stored value.
    read: Vec<(Mark, Option<Reader<'r>>, usize)>,
    first_input: usize,
    written: Vec<Part<'w>>,
    written_at: Mark,
    rows: usize,
    channels: usize,
}

impl<'r, 'w> Lookups<'r, 'w> {
    /// The flags are the last of the `inputs`.
    pub fn of(
        cell: &Cell,
        frame: &Frame,
        inputs: &[Packed<&'r [u8]>],
        tables: Option<&Shared<'r>>,
        strip: &Strip,
        written: Vec<Part<'w>>,
    ) -> Option<Self> {
        let (tables, flags) = (tables?, &inputs.last()?.array);
        let first_input = cell.program.inputs.len() - cell.table_inputs();
        let starts = tables.starts.iter().map(|table| (Mark::Starts, table));
        let marked = starts.chain(tables.d_ends.iter().map(|table| (Mark::Ends, table)));
        let read = marked.zip(&cell.program.inputs[first_input..]).map(|((mark, table), ty)| {
            let size = table.as_ref().map_or(ty.bytes(), |table| table.dtype.size());
            (mark, table.as_ref().map(|x| Reader::directed(frame, x, strip, false)), size)
        });
        Some(Self {
            marks: Marks::new(frame, flags, tables, strip),
            read: read.collect(),
            first_input,
            written,
            written_at: tables.written_at,
            rows: strip.rows.len(),
            channels: strip.channels.len(),
        })
    }

    /// The program reads no other step's values, so those stay as they are.
    pub fn load(&self, machine: &mut Machine<'_>, tile: &Range<usize>) {
        for (index, &(mark, table, size)) in self.read.iter().enumerate() {
            let Some(register) = machine.input_register(self.first_input + index) else { continue };
            let words = self.channels * size.div_ceil(size_of::<u32>());
            for (at, row, entry) in self.marks.within(mark, tile, self.rows) {
                let lanes = register.lanes_mut::<u32>(at, self.rows * words);
                let lanes = &mut lanes[row * words..][..words];
                let stored =
                    table.zip(entry).map(|(x, at)| &x.in_row(at, row)[..self.channels * size]);
                match stored {
                    None => lanes.fill(0),
                    Some(bools) if size == 1 => {
                        lanes.iter_mut().zip(bools).for_each(|(to, &from)| *to = from.into());
                    }
                    Some(bytes) => lanes.copy_from_slice(cast_slice(bytes)),
                }
            }
        }
    }

    /// Writes the last outputs of a tape that has just run.
    pub fn store(&mut self, machine: &Machine<'_>, tape: &Tape, tile: &Range<usize>) {
        let registers = &tape.outputs[tape.outputs.len() - self.written.len()..];
        for (at, row, entry) in self.marks.within(self.written_at, tile, self.rows) {
            for (part, &register) in self.written.iter_mut().zip(registers) {
                let Some((part, entry)) = part.as_mut().zip(entry) else { continue };
                let bytes = part.slice_mut(s![entry, row, ..]);
                let bytes = bytes.into_slice().expect("channels are contiguous");
                let words = self.channels.max(bytes.len() / size_of::<u32>());
                let lanes = machine.registers[register].lanes::<u32>(at, self.rows * words);
                let lanes = &lanes[row * words..][..words];
                if bytes.len() == self.channels {
                    bytes.iter_mut().zip(lanes).for_each(|(to, &from)| *to = from as u8);
                } else {
                    bytes.copy_from_slice(cast_slice(lanes));
                }
            }
        }
    }
}
