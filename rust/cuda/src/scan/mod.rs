//! Plans a cell program's calls on the scan engines. Nothing here touches the GPU.

mod calls;
mod choice;
mod coverage;
mod plan;
mod tiling;
mod variant;
mod workload;

pub use calls::{plan_scan_backward, plan_scan_forward};
pub use choice::choose_tiling;
pub use coverage::covering_programs;
pub use plan::Plan;
pub use tiling::Tiling;
pub use workload::Workload;
