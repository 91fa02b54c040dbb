//! When a call of the potential reads the tables of `kernels/potential/table.cuh`, and their room.
//!
//! How many pieces a mixture needs depends on its parameters, so the kernels choose within that room.

/// The pieces on either side of the means.
pub const TAIL: usize = 128;
/// The size of `Polynomials`. Room is counted in these.
pub const SLOT_VALUES: usize = 16;
/// Fewer components are summed about as fast as a table is read.
const LEAST_COMPONENTS: usize = 16;
/// A piece costs about as much to make as a quarter of this many direct sums.
const POSITIONS_PER_PIECE: usize = 64;
/// Past this, a place in the grid has too few digits in an `f32`.
const MOST_PIECES: usize = 1 << 14;

/// The scratch that a mixture's table can use, in values.
#[derive(Clone, Copy, Debug)]
pub struct TableRoom {
    /// With fewer, it needs none.
    pub least_positions: usize,
    /// It grows with the positions.
    pub positions_per_value: usize,
    /// Up to this.
    pub most: usize,
    /// The slots of each piece, when there are as many pieces as can be.
    sheets: usize,
}

impl TableRoom {
    /// The parameters' gradients need a sheet for each block that sums cotangents.
    pub fn new(components: usize, has_shares: bool) -> Self {
        // Enough for a usual grid to fill a GPU with blocks.
        let (sheets, most_slots) = if has_shares { (4, 1 << 19) } else { (1, MOST_PIECES) };
        Self {
            least_positions: (2 * TAIL + 16) * POSITIONS_PER_PIECE,
            positions_per_value: POSITIONS_PER_PIECE / (sheets * SLOT_VALUES),
            most: if components < LEAST_COMPONENTS { 0 } else { most_slots * SLOT_VALUES },
            sheets,
        }
    }

    /// `None` if tables would not pay, or do not fit in `spare` values.
    pub(super) fn tables(&self, positions: usize, spare: usize) -> Option<Tables> {
        let slots = (positions / self.positions_per_value).min(self.most) / SLOT_VALUES;
        // The grid takes a slot.
        let most_pieces = (slots.checked_sub(1)? / self.sheets).min(MOST_PIECES);
        (positions >= self.least_positions && slots * SLOT_VALUES <= spare)
            .then_some(Tables { slots, most_pieces })
    }
}

/// What each mixture of a call may have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tables {
    pub slots: usize,
    pub most_pieces: usize,
}

impl Tables {
    pub fn values(&self) -> usize {
        self.slots * SLOT_VALUES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_finest_grid_fits_with_its_sheets() {
        for (has_shares, sheets) in [(false, 1), (true, 4)] {
            let room = TableRoom::new(125, has_shares);
            for positions in [room.least_positions, 147_456, 1_000_003, 1 << 40] {
                let tables = room.tables(positions, usize::MAX).unwrap();
                assert!(tables.most_pieces > 2 * TAIL && tables.most_pieces <= MOST_PIECES);
                assert!(tables.most_pieces * sheets < tables.slots && tables.values() <= positions);
                assert!(room.tables(positions, tables.values() - 1).is_none());
            }
        }
    }

    #[test]
    fn few_components_or_positions_get_none() {
        assert!(TableRoom::new(15, true).tables(1 << 20, usize::MAX).is_none());
        assert!(TableRoom::new(125, true).tables(10_000, usize::MAX).is_none());
    }
}
