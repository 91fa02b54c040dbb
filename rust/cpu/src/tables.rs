//! Which steps of a strip read or write the tables, and where.

use std::iter::repeat;
use std::ops::Range;

use bytemuck::pod_read_unaligned;
use jax_ext_core::{Array, Frame, Tables};
use jax_ext_ir::Mark;

use crate::memory::{Reader, Writer};
use crate::strip::Strip;
use crate::strips::Strips;

/// What a call's strips share of its tables.
pub struct Shared<'a> {
    pub entries: Array<&'a [u8]>,
    count: usize,
    pub starts: Vec<Option<Array<&'a [u8]>>>,
    pub d_ends: Vec<Option<Array<&'a [u8]>>>,
    pub written_at: Mark,
}

pub type Written<'a> = Vec<Option<Array<&'a mut [u8]>>>;

/// Clears the results, which the strips then split among them.
pub fn split<'r, 'w>(
    tables: Option<Tables<&'r [u8], &'w mut [u8]>>,
) -> (Option<Shared<'r>>, Written<'w>) {
    let Some(Tables { entries, count, starts, d_ends, mut written, written_at, .. }) = tables
    else {
        return (None, Vec::new());
    };
    written.iter_mut().flatten().for_each(|table| table.memory.fill(0));
    (Some(Shared { entries, count, starts, d_ends, written_at }), written)
}

/// Each strip's part, for a pass that writes one table at most.
pub fn parts<'a>(
    frame: &Frame,
    written: Written<'a>,
    strips: Strips,
) -> Option<impl Iterator<Item = Writer<'a>> + Send + use<'a>> {
    let table = written.into_iter().flatten().next()?;
    let slots = table.shape[frame.time_axis];
    Some(strips.of_slots(table, slots))
}

/// A strip's flags and entries.
#[derive(Clone, Copy)]
pub struct Marks<'a> {
    flags: Reader<'a>,
    entries: Reader<'a>,
    count: usize,
}

impl<'a> Marks<'a> {
    pub fn new(frame: &Frame, flags: &Array<&'a [u8]>, tables: &Shared<'a>, strip: &Strip) -> Self {
        let [flags, entries] = [flags, &tables.entries].map(|x| Reader::new(frame, x, strip));
        Self { flags, entries, count: tables.count }
    }

    /// `None` if the step lacks this mark, and else its entry if the tables have that.
    #[inline(always)]
    pub fn entry(&self, mark: Mark, step: usize, row: usize) -> Option<Option<usize>> {
        (self.flags.in_row(step, row)[0] & mark as u8 != 0).then(|| {
            let entry: i32 = pod_read_unaligned(&self.entries.in_row(step, row)[..4]);
            usize::try_from(entry).ok().filter(|&entry| entry < self.count)
        })
    }

    /// The marked steps of a tile: each one's place there, its row, and its entry.
    pub fn within(
        self,
        mark: Mark,
        tile: &Range<usize>,
        rows: usize,
    ) -> impl Iterator<Item = (usize, usize, Option<usize>)> + use<'a> {
        let places = tile.clone().enumerate().flat_map(move |at| repeat(at).zip(0..rows));
        places.filter_map(move |((at, step), row)| Some((at, row, self.entry(mark, step, row)?)))
    }
}
