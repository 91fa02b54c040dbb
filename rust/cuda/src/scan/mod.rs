//! Turns a cell program's call into launches of the scan engines. Nothing here touches the GPU.

mod calls;
mod choice;
mod streams;
mod tiling;
mod variant;
mod workload;

pub use calls::{plan_scan_backward, plan_scan_forward};
pub use tiling::scratch_rate;
