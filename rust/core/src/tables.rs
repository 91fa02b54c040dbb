//! Arrays with an *entry* for each packed segment, which marked steps read and write.

use jax_ext_ir::Mark;

use crate::frame::Extent;
use crate::{Array, DType, Frame, InvalidCall, Named};

/// A table's name, and its dtype.
pub(crate) type Table = (String, DType);

/// A call's tables. `R` is a handle on memory to read, and `W` on memory to write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Tables<R, W> {
    /// Each step's entry. Any number is safe, even one that the tables lack.
    pub entries: Array<R>,
    /// How many entries a row has in each table.
    pub count: usize,
    /// Read at steps with [`Mark::Starts`]. Here and below, one that is left out is 0 or not wanted.
    pub starts: Vec<Option<Array<R>>>,
    /// Backward, they are read at steps with [`Mark::Ends`].
    pub d_ends: Vec<Option<Array<R>>>,
    /// Written at steps with the mark [`Self::written_at`], and 0 elsewhere.
    pub written: Vec<Option<Array<W>>>,
    /// [`Mark::Ends`] forward, and [`Mark::GivesGradient`] backward.
    pub written_at: Mark,
}

impl<R, W> Tables<R, W> {
    /// `None` without `entries`. An entry has `slots` values for each channel, along the time axis.
    pub(crate) fn take(
        frame: &Frame,
        slots: usize,
        [starts, d_ends, written]: [&[Table]; 3],
        written_at: Mark,
        operands: &mut Named<'_, R>,
        results: &mut Named<'_, W>,
    ) -> Result<Option<Self>, InvalidCall> {
        let of_steps = frame.without_channels(Extent::EachStep, &[DType::I32]);
        let Some(entries) = operands.optional("entries", &of_steps)? else { return Ok(None) };
        let read =
            starts.iter().chain(d_ends).map(|(name, _)| operands.peek(name).map(|x| &x.shape));
        let own = written.iter().map(|(name, _)| results.peek(name).map(|x| &x.shape));
        let size = read.chain(own).flatten().find_map(|shape| shape.get(frame.time_axis));
        let count = size.map_or(0, |size| size / slots);

        let extent = Extent::Slots(count * slots);
        let mut read = |tables: &[Table]| {
            let take = |(name, dtype): &Table| {
                operands.optional(name, &frame.broadcast(extent, &[*dtype]))
            };
            tables.iter().map(take).collect::<Result<Vec<_>, _>>()
        };
        let (starts, d_ends) = (read(starts)?, read(d_ends)?);
        let take = |(name, dtype): &Table| results.optional(name, &frame.exact(extent, &[*dtype]));
        let written = written.iter().map(take).collect::<Result<_, _>>()?;
        Ok(Some(Self { entries, count, starts, d_ends, written, written_at }))
    }

    /// All that it reads.
    pub fn operands(&self) -> impl Iterator<Item = &Array<R>> + Clone {
        self.starts.iter().chain(&self.d_ends).flatten().chain([&self.entries])
    }
}

/// Marks are bits of the flags, so tables need those.
pub(crate) fn require_flags<R>(operands: &Named<'_, R>) -> Result<(), InvalidCall> {
    if operands.has("entries") && !operands.has("flags") {
        return Err(operands.missing("flags"));
    }
    Ok(())
}
