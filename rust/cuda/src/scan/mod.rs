//! The scan engines' plans. Nothing here touches the GPU.

mod choice;
mod plan;
mod tiling;
mod workload;

pub use choice::choose_tiling;
pub use plan::Plan;
pub use tiling::Tiling;
pub use workload::Workload;
