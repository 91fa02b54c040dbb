//! The limits and the sizes of scratch that Python has to respect. Shapes may be symbolic there, so
//! it does the arithmetic.

use std::num::NonZero;

use jax_ext_core::potential::{prepared_values, share_values};
use jax_ext_core::{conv, potential, selective};
use jax_ext_cuda::{potential_room as room, selective_chunks};
use pyo3::prelude::*;

/// In values of the state's dtype.
#[pyclass(frozen, get_all)]
pub struct PotentialRoom {
    prepared: usize,
    bins: usize,
    elements_per_bin_value: usize,
    share: usize,
    elements_per_share: usize,
    most_shares: usize,
    table: usize,
    positions_per_table_value: usize,
    least_table_positions: usize,
}

#[pymethods]
impl PotentialRoom {
    #[new]
    fn new(components: usize, has_shares: bool) -> Self {
        let table = room::TableRoom::new(components, has_shares);
        Self {
            prepared: prepared_values(components),
            bins: room::BINS,
            elements_per_bin_value: room::ELEMENTS_PER_BIN_VALUE,
            share: share_values(components),
            elements_per_share: room::ELEMENTS_PER_SHARE,
            most_shares: room::MOST_SHARES,
            table: table.most,
            positions_per_table_value: table.positions_per_value,
            least_table_positions: table.least_positions,
        }
    }
}

/// How a selective scan is cut.
#[pyclass(frozen, get_all)]
pub struct SelectiveCuts {
    interval: usize,
    block_channels: usize,
    least_chunk_steps: usize,
    most_chunk_lanes: usize,
}

#[pymethods]
impl SelectiveCuts {
    #[new]
    fn new(state_bytes: NonZero<usize>) -> Self {
        Self {
            interval: selective::interval(state_bytes.get()),
            block_channels: selective::BLOCK_CHANNELS,
            least_chunk_steps: selective_chunks::LEAST_STEPS,
            most_chunk_lanes: selective_chunks::MOST_LANES,
        }
    }
}

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_COMPONENTS", potential::MAX_COMPONENTS)?;
    module.add("MAX_TAPS", conv::MAX_TAPS)?;
    module.add("MAX_RECOMPUTED_TAPS", conv::MAX_RECOMPUTED_TAPS)?;
    module.add("CONV_SCRATCH_STEPS", conv::SCRATCH_STEPS)?;
    module.add("MAX_STATES", selective::MAX_STATES)?;
    module.add_class::<SelectiveCuts>()?;
    module.add_class::<PotentialRoom>()
}
